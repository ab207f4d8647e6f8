# A fleet: agents -> intake (TLS, token, redaction) -> Kafka, keyed by trace id -> gateways (sampling) -> Tempo.
# It needs the image from ../Dockerfile in your registry, a Kafka cluster, and two secrets:
#
#   kubectl create secret tls spanloom-tls --cert=tls.crt --key=tls.key
#   kubectl create secret generic spanloom-token --from-literal=token="$(openssl rand -hex 32)"
#
# Both tiers are StatefulSets, so that a restarted pod finds its queue again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanloom
data:
  SPANLOOM_KAFKA_BROKERS: "[kafka:9092]"
  SPANLOOM_METRICS_HOST: 0.0.0.0
  SPANLOOM_MEMORY_MIB: "3200"
  GOMEMLIMIT: 2500MiB
  TEMPO_OTLP_ENDPOINT: http://tempo:4318
---
apiVersion: v1
kind: Service
metadata:
  name: spanloom-intake
spec:
  selector: {app: spanloom-intake}
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanloom-intake
spec:
  serviceName: spanloom-intake
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: spanloom-intake}
  template:
    metadata:
      labels: {app: spanloom-intake}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: collector
          image: spanloom-collector
          args: [--config=features/gateway.yaml, --config=features/kafka-out.yaml]
          envFrom:
            - configMapRef: {name: spanloom}
          env:
            - name: SPANLOOM_GATEWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: spanloom-token, key: token}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: telemetry, containerPort: 8888}
            - {name: metrics, containerPort: 8889}
          readinessProbe:
            httpGet: {path: /, port: 13133}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: queue, mountPath: /var/lib/spanloom}
            - {name: tls, mountPath: /etc/spanloom/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: spanloom-tls}
  volumeClaimTemplates:
    - metadata: {name: queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: spanloom-gateway
spec:
  clusterIP: None
  selector: {app: spanloom-gateway}
  ports:
    - {name: metrics, port: 8889}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spanloom-gateway
spec:
  serviceName: spanloom-gateway
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: spanloom-gateway}
  template:
    metadata:
      labels: {app: spanloom-gateway}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: collector
          image: spanloom-collector
          args: [--config=features/kafka-in.yaml, --config=features/sampling.yaml, --config=backends/tempo.yaml]
          envFrom:
            - configMapRef: {name: spanloom}
          ports:
            - {name: telemetry, containerPort: 8888}
            - {name: metrics, containerPort: 8889}
          readinessProbe:
            httpGet: {path: /, port: 13133}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: queue, mountPath: /var/lib/spanloom}
  volumeClaimTemplates:
    - metadata: {name: queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}

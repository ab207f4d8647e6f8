# A fleet: agents -> intake (TLS, token, redaction) -> Kafka, keyed by trace id -> gateways (sampling)
# -> Tempo, and workbench servers on one PostgreSQL.
# It needs the images from ../Dockerfile and workbench.Dockerfile in your registry, a Kafka cluster, an empty
# PostgreSQL database (both addresses are below), and three secrets:
#
#   kubectl create secret tls spanloom-tls --cert=tls.crt --key=tls.key
#   kubectl create secret generic spanloom-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create secret generic spanloom-workbench --from-literal=token="$(openssl rand -hex 32)" \
#     --from-literal=database-password="${PGPASSWORD:?}" --from-literal=hash-key="${SPANLOOM_HASH_KEY:?}"
#
# The hash key is the one that your applications have. To sign in, at http://127.0.0.1:4319:
#
#   kubectl exec deployment/spanloom-workbench -c workbench -- spanloom token create --role admin
#   kubectl port-forward service/spanloom-workbench 4319
#
# Both tiers of Collectors are StatefulSets, so that a restarted pod finds its queue again.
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
  SPANLOOM_WORKBENCH_ENDPOINT: http://spanloom-workbench:4319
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
          args:
            - --config=features/kafka-in.yaml
            - --config=features/sampling.yaml
            - --config=backends/tempo.yaml
            - --config=backends/workbench.yaml
          envFrom:
            - configMapRef: {name: spanloom}
          env:
            - name: SPANLOOM_WORKBENCH_TOKEN
              valueFrom:
                secretKeyRef: {name: spanloom-workbench, key: token}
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
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: spanloom-workbench
data:
  SPANLOOM_DB: postgresql://spanloom@postgres:5432/spanloom # for TLS, add ?sslmode=require
---
apiVersion: v1
kind: Service
metadata:
  name: spanloom-workbench
spec:
  selector: {app: spanloom-workbench}
  ports:
    - {name: http, port: 4319}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spanloom-workbench
spec:
  replicas: 2
  selector:
    matchLabels: {app: spanloom-workbench}
  template:
    metadata:
      labels: {app: spanloom-workbench}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables that begin with SPANLOOM_
      securityContext: {runAsNonRoot: true, runAsUser: 65532}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: spanloom-workbench}
      initContainers:
        # Creates or migrates the tables, and registers the gateways' token.
        - name: collector-token
          image: spanloom-workbench
          args: [token, create, --role=ingest, --name=collector, --from-env=SPANLOOM_WORKBENCH_TOKEN]
          envFrom:
            - configMapRef: {name: spanloom-workbench}
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: spanloom-workbench, key: database-password}
            - name: SPANLOOM_WORKBENCH_TOKEN
              valueFrom:
                secretKeyRef: {name: spanloom-workbench, key: token}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
      containers:
        - name: workbench
          image: spanloom-workbench
          args: [serve, --host=0.0.0.0, --port=4319]
          envFrom:
            - configMapRef: {name: spanloom-workbench}
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: spanloom-workbench, key: database-password}
            - name: SPANLOOM_HASH_KEY
              valueFrom:
                secretKeyRef: {name: spanloom-workbench, key: hash-key}
          ports:
            - {name: http, containerPort: 4319}
          startupProbe:
            httpGet: {path: /healthz, port: 4319}
            periodSeconds: 2
            failureThreshold: 60
          # Only readiness asks the database. While that is down, the gateways queue and no server is restarted.
          readinessProbe:
            httpGet: {path: /readyz, port: 4319}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 4319}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spanloom-workbench
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: spanloom-workbench}

# Accept other machines: listen on every interface, over TLS, and require a bearer token.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:SPANLOOM_LISTEN_HOST:-0.0.0.0}:${env:SPANLOOM_GRPC_PORT:-4317}
        tls: &tls
          cert_file: ${env:SPANLOOM_TLS_CERT:-/etc/spanloom/tls/tls.crt}
          key_file: ${env:SPANLOOM_TLS_KEY:-/etc/spanloom/tls/tls.key}
          reload_interval: 1h
        auth: &auth
          authenticator: bearertokenauth
      http:
        endpoint: ${env:SPANLOOM_LISTEN_HOST:-0.0.0.0}:${env:SPANLOOM_HTTP_PORT:-4318}
        tls: *tls
        auth: *auth

extensions:
  bearertokenauth:
    token: ${env:SPANLOOM_GATEWAY_TOKEN}

service:
  extensions: [health_check, file_storage, bearertokenauth]

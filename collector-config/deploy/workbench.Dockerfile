# From the repository's root:
#   docker build -t spanloom-workbench -f collector-config/deploy/workbench.Dockerfile .
FROM python:3.13-slim
RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[workbench,postgres]"
USER 65532:65532
ENTRYPOINT ["spanloom"]

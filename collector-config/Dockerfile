# docker build -t spanloom-collector collector-config
FROM golang:1.26 AS build
COPY Makefile manifest.yaml /spanloom/collector-config/
RUN make -C /spanloom/collector-config collector && cp -L /spanloom/build/spanloom-collector / && mkdir /queue

FROM gcr.io/distroless/static:nonroot
COPY --from=build /spanloom-collector /spanloom-collector
COPY --from=build --chown=nonroot /queue /var/lib/spanloom
COPY base.yaml rules.yaml /etc/spanloom/
COPY backends /etc/spanloom/backends
COPY features /etc/spanloom/features
WORKDIR /etc/spanloom
ENV SPANLOOM_QUEUE_DIR=/var/lib/spanloom/queue
ENTRYPOINT ["/spanloom-collector", "--config=base.yaml", "--config=rules.yaml"]

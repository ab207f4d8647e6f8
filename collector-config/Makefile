# `make collector` builds ../build/spanloom-collector and needs Go. `make test` also needs Java 17, Maven and Debian's apt-get.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spanloom
BUILD := $(abspath ../build)

RELEASE := v$(shell sed -n 's/^  version: //p' manifest.yaml)
JAEGER_RELEASE := v1.75.0
KAFKA_RELEASE := 4.3.2
DATADOG_RELEASE := 1.69.1

# Each cache folder is named after its input, so a fresh clone or an unchanged manifest builds nothing.
COLLECTOR := $(CACHE)/collector-$(firstword $(shell cksum manifest.yaml))/spanloom-collector
JAEGER := $(CACHE)/jaeger-$(JAEGER_RELEASE)/jaeger
KAFKA := $(CACHE)/kafka-$(KAFKA_RELEASE)
DATADOG := $(CACHE)/ddapm-test-agent-$(DATADOG_RELEASE)/bin/ddapm-test-agent
PROMETHEUS := $(CACHE)/prometheus/usr/bin/prometheus

.PHONY: collector rules test test-programs

collector: $(COLLECTOR)
	mkdir -p $(BUILD)
	ln -sf $(COLLECTOR) $(BUILD)/

# Rewrites rules.yaml, backends/, the alerts and the dashboard from the Python tables.
rules:
	$(PYTHON) -m generator
	$(PYTHON) -m generator.monitoring

test: collector test-programs
	cd .. && $(PYTHON) -m pytest -q -n 2 --dist loadfile tests/collector

test-programs: $(JAEGER) $(KAFKA) $(DATADOG) $(PROMETHEUS)
	mkdir -p $(BUILD)
	ln -sf $(JAEGER) $(DATADOG) $(PROMETHEUS) $(dir $(PROMETHEUS))promtool $(BUILD)/
	ln -sfn $(KAFKA) $(BUILD)/kafka

$(COLLECTOR):
	mkdir -p $(@D)
	env dist.output_path=$(@D) go run go.opentelemetry.io/collector/cmd/builder@$(RELEASE) --config manifest.yaml

$(JAEGER):
	rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && go mod init jaeger-for-tests && go get -tool github.com/jaegertracing/jaeger/cmd/jaeger@$(JAEGER_RELEASE)
	cd $(@D) && CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o jaeger github.com/jaegertracing/jaeger/cmd/jaeger

$(KAFKA):
	mvn --batch-mode --quiet --file ../tests/collector/kafka-pom.xml -Dkafka.version=$(KAFKA_RELEASE) -DoutputDirectory=$@.partial \
		-DmarkersDirectory=$@.partial org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
	mv $@.partial $@

# In a venv of its own, because it brings Datadog's tracer along.
$(DATADOG):
	$(PYTHON) -m venv --clear $(abspath $(@D)/..)
	$(@D)/pip install --quiet ddapm-test-agent==$(DATADOG_RELEASE)

# Debian's package is unpacked, not installed, so no service starts.
$(PROMETHEUS):
	rm -rf $(CACHE)/prometheus && mkdir -p $(CACHE)/prometheus
	cd $(CACHE)/prometheus && (apt-get download prometheus || (apt-get update && apt-get download prometheus))
	cd $(CACHE)/prometheus && dpkg-deb --extract prometheus_*.deb .

# Targets: aggregator, node-gpu and node-cpu (the default). See docs/deployment.md.
# BASE may be any Debian-like image with Python 3.11 or later, its venv module, CA certificates and tzdata.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS base
ENV PATH=/opt/finer/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/finer \
    && groupadd --gid 10001 finer \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/finer --shell /usr/sbin/nologin finer \
    && install --directory --owner finer --group finer --mode 0750 \
        /var/lib/finer /srv/finer/releases /etc/finer/key
ENV HOME=/var/lib/finer
WORKDIR /var/lib/finer
ENTRYPOINT ["finer"]

# Dependencies are installed from these lists first, so that a change of source rebuilds only the last layers.
FROM base AS requirements
COPY pyproject.toml constraints.txt ops/docker/requirements.py /lists/
RUN python /lists/requirements.py /lists

FROM base AS wheel
COPY pyproject.toml README.md /source/
COPY finer_core /source/finer_core
COPY services /source/services
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS light
COPY --from=requirements /lists/*.txt /opt/finer/lists/
RUN pip install --constraint /opt/finer/lists/constraints.txt --requirement /opt/finer/lists/base.txt
COPY ops/docker/healthcheck.py /opt/finer/

FROM light AS aggregator
RUN pip install --constraint /opt/finer/lists/constraints.txt --requirement /opt/finer/lists/check.txt
COPY --from=wheel /wheel /opt/finer/wheel
RUN pip install --no-deps /opt/finer/wheel/*.whl && pip check
ENV FINER_DIR=/var/lib/finer/aggregator \
    FINER_AGGREGATOR_METRICS_LISTEN=0.0.0.0:9460 \
    HEALTH_PORTS=9460
USER 10001:10001
EXPOSE 50050 9460
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["python", "/opt/finer/healthcheck.py"]
CMD ["aggregator", "run"]

# CUDA and cuDNN come as wheels, so the host needs only NVIDIA's driver and container toolkit.
FROM light AS node-gpu
RUN pip install --constraint /opt/finer/lists/constraints.txt --requirement /opt/finer/lists/gpu.txt
COPY --from=wheel /wheel /opt/finer/wheel
RUN pip install --no-deps /opt/finer/wheel/*.whl && pip check
ENV FINER_DIR=/var/lib/finer/node \
    FINER_NODE_LEARNER__METRICS_LISTEN=0.0.0.0:9461 \
    FINER_NODE_TAGGER__METRICS_LISTEN=0.0.0.0:9462 \
    HEALTH_PORTS="9461 9462" \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 50051 8080 9461 9462
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["python", "/opt/finer/healthcheck.py"]
CMD ["node", "run"]

FROM light AS node-cpu
# An index with PyTorch's CPU build. Without one, pip takes the CUDA build, which works and is gigabytes larger.
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --constraint /opt/finer/lists/constraints.txt --no-deps --index-url "$TORCH_INDEX" torch; \
    fi \
    && pip install --constraint /opt/finer/lists/constraints.txt --requirement /opt/finer/lists/cpu.txt
COPY --from=wheel /wheel /opt/finer/wheel
RUN pip install --no-deps /opt/finer/wheel/*.whl && pip check
ENV FINER_DIR=/var/lib/finer/node \
    FINER_NODE_LEARNER__METRICS_LISTEN=0.0.0.0:9461 \
    FINER_NODE_TAGGER__METRICS_LISTEN=0.0.0.0:9462 \
    HEALTH_PORTS="9461 9462"
USER 10001:10001
EXPOSE 50051 8080 9461 9462
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["python", "/opt/finer/healthcheck.py"]
CMD ["node", "run"]

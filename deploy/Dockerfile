# From the repository's root:
#   docker build --file deploy/Dockerfile --tag llm-uncertainty-sidecar:0.1.0 .
#   docker build --file deploy/Dockerfile --tag llm-uncertainty-sidecar:0.1.0-cuda --target cuda .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS dependencies
ENV UV_COMPILE_BYTECODE=1 UV_CONSTRAINT=requirements.lock UV_BUILD_CONSTRAINT=requirements.lock \
    UV_HTTP_TIMEOUT=300 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/sidecar
WORKDIR /src
COPY pyproject.toml requirements.lock ./
RUN python -m pip install --no-cache-dir --constraint requirements.lock uv \
    && uv venv /opt/sidecar \
    && uv pip install --requirements pyproject.toml --extra anthropic --extra bedrock --extra gemini \
    --extra grpc --extra parquet

FROM dependencies AS local-dependencies
RUN uv pip install --requirements pyproject.toml --extra local

# Apart from the dependencies, so that a change to the code makes a small layer.
FROM dependencies AS wheel
COPY . .
RUN uv build --wheel --out-dir /wheel

FROM ${PYTHON_IMAGE} AS runtime
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/sidecar sidecar
# SQLite's file and downloaded models go in the home folder. Nothing else but /tmp is written.
ENV PATH=/opt/sidecar/bin:$PATH HOME=/var/lib/sidecar PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1
WORKDIR /var/lib/sidecar
EXPOSE 4317 4318
ENTRYPOINT ["sidecar"]
CMD ["serve", "--listen", "0.0.0.0:4318", "--grpc-listen", "0.0.0.0:4317"]

# PyTorch's wheels bring the CUDA libraries, and NVIDIA's container toolkit brings the driver.
FROM runtime AS cuda
# Triton compiles a launcher for each of PyTorch's kernels that it runs.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=local-dependencies /opt/sidecar /opt/sidecar
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    /usr/local/bin/python -m pip --python /opt/sidecar install --no-cache-dir --no-deps /wheel/*.whl
USER 10001:10001
CMD ["serve", "--role", "worker", "--metrics-listen", "0.0.0.0:9464"]

# Last, so that it is the default.
FROM runtime AS slim
COPY --from=dependencies /opt/sidecar /opt/sidecar
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    /usr/local/bin/python -m pip --python /opt/sidecar install --no-cache-dir --no-deps /wheel/*.whl
COPY examples /opt/examples
USER 10001:10001

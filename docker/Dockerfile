# From the repository's root:
#   docker build -f docker/Dockerfile -t posterity .
#   docker run --network host -v posterity:/data posterity
# The service listens on 127.0.0.1, hence the host's network.
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY engine /source/engine
COPY service /source/service
COPY worker /source/worker
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[postgresql]' \
    && useradd --system posterity \
    && install -d -o posterity /data /kernels

# Kernels are compiled for a named CPU, or each other CPU would compile its own.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" POSTERITY_CACHE_DIR=/kernels POSTERITY_DATA_DIR=/data
USER posterity
RUN posterity compile

ENTRYPOINT ["posterity"]
CMD ["serve"]

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ocl-icd-libopencl1 && rm -rf /var/lib/apt/lists/*
COPY actor /usr/local/bin/
CMD ["sleep", "infinity"]

# One image for the driver, the scheduler and the workers. From the repository's root:
#   docker build -f deploy/Dockerfile -t l1dist:1.3.0 .
FROM python:3.13-slim

ENV NUMBA_CACHE_DIR=/var/cache/l1dist/numba \
    HF_HOME=/var/cache/l1dist/huggingface \
    MALLOC_ARENA_MAX=1 \
    GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
    PYTHONUNBUFFERED=1

# Any embedding model but the default needs `models` too, which brings PyTorch and so gigabytes.
ARG EXTRAS=s3,anndata,text

COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[$EXTRAS]" \
    && useradd --uid 1000 --create-home l1dist \
    && install -d -o l1dist -g l1dist /var/cache/l1dist "$HF_HOME" /jobs

# A number, so that Kubernetes can check runAsNonRoot.
USER 1000:1000
# The cache is keyed by CPU model. On another model each new container compiles again, and can
# share that between its workers only if it may write here, whichever user it runs as.
RUN l1dist warmup && chmod -R a+rwX /var/cache/l1dist

WORKDIR /jobs
CMD ["l1dist", "--help"]

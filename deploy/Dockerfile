# One image for notebooks, schedulers, workers and jobs, so that their versions always agree.
# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/daskconform:0.1.0 .
FROM python:3.11.16-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home jovyan

COPY deploy/requirements.txt /src/
RUN pip install --no-cache-dir --requirement /src/requirements.txt

COPY pyproject.toml README.md /src/
COPY daskconform /src/daskconform
RUN pip install --no-cache-dir --no-deps /src && pip check

# Pods have a read-only root filesystem, so caches go to the volume at /tmp.
ENV NUMBA_CACHE_DIR=/tmp/.numba MPLCONFIGDIR=/tmp/.matplotlib PYTHONUNBUFFERED=1
USER 1000
WORKDIR /home/jovyan
ENTRYPOINT ["tini", "-g", "--"]
CMD ["daskconform", "--help"]

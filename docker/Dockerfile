# From the source root: docker build -f docker/Dockerfile -t tensord .

ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS build
WORKDIR /source
# Packages first, so that their layer outlives changes to the source.
COPY scripts/install-packages scripts/
RUN scripts/install-packages build
COPY . .
RUN ./bootstrap.sh build && docker/make-root build/tensord /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin TENSORD_HOST=0.0.0.0 TENSORD_GRPC_PORT=8001 \
    TENSORD_DEFAULT_PATH=/models HF_HOME=/cache
USER 65534:65534
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s CMD ["tensord", "health"]
ENTRYPOINT ["tensord"]
CMD ["serve"]

# Build from the root of the repository:
#   docker build -f compose/Dockerfile -t millrace .
ARG GO_IMAGE=golang:1.26.8-alpine
ARG BASE_IMAGE=scratch
ARG NATS_IMAGE=nats:2.15.3
ARG MINIO_IMAGE=pgsty/silo:RELEASE.2026-09-16T00-00-00Z

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# Any main package that calls millrace.Main, such as ./examples/ledger.
ARG MAIN_PACKAGE=./cmd/millrace
RUN mkdir -p /out/empty && CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/millrace "${MAIN_PACKAGE}"

# The servers get the binary for `millrace probe`, so that their health checks
# need no tool of the image's own.
FROM ${NATS_IMAGE} AS nats
COPY --from=build /out/millrace /usr/local/bin/millrace
COPY compose/nats.conf compose/nats-cluster.conf /etc/nats/

FROM ${MINIO_IMAGE} AS minio
COPY --from=build /out/millrace /usr/local/bin/millrace

FROM ${BASE_IMAGE} AS millrace
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /out/empty /tmp
COPY --from=build --chown=65532:65532 /out/empty /data
COPY --from=build /out/millrace /usr/local/bin/millrace
ENV PATH=/usr/local/bin:/usr/bin:/bin HOME=/data
USER 65532:65532
WORKDIR /data
ENTRYPOINT ["millrace"]

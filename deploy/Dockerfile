# From the repository's root: docker build -f deploy/Dockerfile -t herdguard .

# uPlot has a stage of its own, so that a failure to fetch it fails the build.
FROM node:22-bookworm-slim AS web
WORKDIR /web
COPY crates/herdguard-server/web/package*.json ./
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY --from=web /web/node_modules crates/herdguard-server/web/node_modules
RUN cargo build --release --locked --package herdguard-cli
COPY deny.toml ./
COPY scripts/notices.py scripts/
RUN python3 scripts/notices.py /notices

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 -m 0700 /var/lib/herdguard
COPY --from=build /src/target/release/herdguard /usr/local/bin/herdguard
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/herdguard/
COPY --from=build /notices/ /usr/share/doc/herdguard/
# A number, as Kubernetes cannot tell from a name that it is not root.
USER 65532:65532
# `serve` and `status` both read ./herdguard.yaml.
WORKDIR /etc/herdguard
VOLUME /var/lib/herdguard
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=5s CMD ["herdguard", "status"]
ENTRYPOINT ["herdguard"]
CMD ["serve"]

# From the repository's root: docker build -f deploy/Dockerfile -t luciola .
FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends npm
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin luciola && mkdir /data

FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/luciola /usr/local/bin/luciola
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
# It refuses to start on this address without tokens, or the flag that says there are none.
ENV LUCIOLA_DATA=/data LUCIOLA_LISTEN=0.0.0.0:9090 LUCIOLA_FLIGHT_LISTEN=0.0.0.0:50051
VOLUME /data
EXPOSE 9090 50051
ENTRYPOINT ["luciola"]
CMD ["serve"]

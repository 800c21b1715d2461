FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY crates crates
RUN cargo build --locked --release

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/* \
    && useradd --system fuseboard && install -d -o fuseboard -m 700 /var/lib/fuseboard
COPY --from=build /source/target/release/fuseboard /usr/local/bin/
USER fuseboard
WORKDIR /etc/fuseboard
EXPOSE 7070 7071
ENTRYPOINT ["fuseboard"]
CMD ["serve"]

# From the project's root: docker build -f deploy/Dockerfile -t regatta .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/regatta /usr/local/bin/
RUN useradd --uid 10001 --home-dir /var/lib/regatta regatta \
    && install -d -o regatta /var/lib/regatta /var/cache/regatta
USER 10001
ENV REGATTA_HOME=/var/lib/regatta REGATTA_CACHE=/var/cache/regatta
EXPOSE 7411
ENTRYPOINT ["regatta"]
CMD ["coordinator", "--listen", "0.0.0.0:7411"]

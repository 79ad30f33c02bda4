FROM rust:1.100-bookworm AS build
WORKDIR /sluicegate
COPY . .
RUN cargo build --release --locked

# It has glibc, OpenSSL and the usual authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /sluicegate/target/release/sluicegate /usr/local/bin/
USER 65532:65532
WORKDIR /home/nonroot
EXPOSE 9464
ENTRYPOINT ["/usr/local/bin/sluicegate"]

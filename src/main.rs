#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    // Done first, this keeps OpenSSL from tearing itself down at exit while other threads still use it.
    openssl::init();
    // Returning would wait for calls into librdkafka, which can block for as long as a broker is down.
    std::process::exit(sluicegate::cli::main().await as i32);
}

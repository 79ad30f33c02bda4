#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    // Done first, this keeps OpenSSL from tearing itself down at exit while other threads still use it.
    openssl::init();
    // Fetches come in buffers of ever new sizes, which by default stay resident for a second after they are freed.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    // Returning would wait for calls into librdkafka, which can block for as long as a broker is down.
    std::process::exit(sluicegate::cli::main().await as i32);
}

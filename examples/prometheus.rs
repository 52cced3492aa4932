//! Serves a busy cache's metrics to Prometheus.
//!
//! `cargo run --release --example prometheus [ADDRESS]`, and then
//! `prometheus --config.file examples/prometheus.yml`.

use std::error::Error;
use std::time::Duration;
use std::{env, io, thread};

use colcache::Cache;
use metrics_exporter_prometheus::PrometheusBuilder;
use tiny_http::{Header, Response, Server};

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let cache = Cache::builder().memory(32 << 20).metrics("example").build()?;
    thread::spawn(move || query(&cache).expect("a query failed"));

    // With its default features, the exporter would do this part on tokio.
    let server = Server::http(env::args().nth(1).unwrap_or("127.0.0.1:9464".into()))?;
    println!("Serving http://{}/metrics", server.server_addr());
    let text =
        Header::from_bytes("Content-Type", "text/plain; version=0.0.4").expect("it is ASCII");
    for request in server.incoming_requests() {
        // A scraper that has hung up will ask again.
        let _ = request.respond(Response::from_string(recorder.render()).with_header(text.clone()));
    }
    Ok(())
}

/// Reads chunks at random from a table that is too large for the budget, even compressed.
fn query(cache: &Cache<u64>) -> colcache::Result<()> {
    let table = cache.source("orders", 1);
    loop {
        for chunk in (0..50).map(|_| fastrand::u64(..2000)) {
            let load =
                || io::Result::Ok((0..8192).map(|_| fastrand::u64(..1 << 30)).collect::<Vec<_>>());
            table.get_or_load(&chunk, load)?.retain()?;
        }
        thread::sleep(Duration::from_millis(10));
    }
}

//! What the library puts down to an API. One test lowers a limit of the whole process, so they are
//! apart from the others and take turns.
#![cfg(test)]

use std::sync::Mutex;

use herdguard::{Guard, Refusal};
use reqwest_middleware::ClientWithMiddleware;
use rlimit::Resource;
use tokio::net::TcpListener;
use tokio::runtime::Builder;

/// The turn comes first, as building a runtime takes descriptors.
fn in_turn(test: impl Future<Output = ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

async fn client() -> (ClientWithMiddleware, TcpListener, u16) {
    let builder = Guard::builder("courier").set("retry.base", "1ms").in_memory();
    let client = builder.start().await.unwrap().client(reqwest::Client::builder().no_proxy());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (client.unwrap(), listener, port)
}

#[test]
fn a_lack_of_descriptors_leaves_the_breaker_closed() {
    in_turn(async {
        for host in ["127.0.0.1", "localhost"] {
            let (client, listener, port) = client().await;
            tokio::spawn(async { axum::serve(listener, axum::Router::new()).await });
            let get = |number: u32| client.get(format!("http://{host}:{port}/{number}")).send();
            let (soft, hard) = Resource::NOFILE.get().unwrap();
            Resource::NOFILE.set(0, hard).unwrap();
            let mut refusals = 0;
            for number in 0..40 {
                refusals += u32::from(Refusal::find(&get(number).await.unwrap_err()).is_some());
            }
            Resource::NOFILE.set(soft, hard).unwrap();
            assert_eq!(refusals, 0, "{host}");
            assert_eq!(get(40).await.unwrap().status(), 404);
        }
    });
}

#[test]
fn a_put_that_was_read_does_not_end_as_a_failure_to_connect() {
    in_turn(async {
        let (client, listener, port) = client().await;
        tokio::spawn(async move {
            let (peer, _) = listener.accept().await.unwrap();
            drop(listener);
            peer.readable().await.unwrap();
        });
        let error =
            client.put(format!("http://127.0.0.1:{port}/")).body("1").send().await.unwrap_err();
        assert!(Refusal::find(&error).is_none() && !error.is_connect(), "{error:?}");
    });
}

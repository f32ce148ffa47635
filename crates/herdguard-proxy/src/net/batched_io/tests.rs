use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::task::{LocalSet, spawn_local, yield_now};

use super::socket::BUFFER;
use super::*;

/// With small socket buffers, so that writes soon block.
async fn pair() -> (BatchedStream, BatchedStream) {
    let sockets = [TcpSocket::new_v4().unwrap(), TcpSocket::new_v4().unwrap()];
    for socket in &sockets {
        socket.set_send_buffer_size(16 * 1024).unwrap();
        socket.set_nodelay(true).unwrap();
    }
    let [server, client] = sockets;
    server.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let listener = server.listen(1).unwrap();
    let near = client.connect(listener.local_addr().unwrap()).await.unwrap();
    (
        BatchedStream::new(near, Traffic::Responses),
        BatchedStream::new(listener.accept().await.unwrap().0, Traffic::Requests),
    )
}

async fn run(test: impl Future<Output = ()>) {
    LocalSet::new().run_until(tokio::time::timeout(Duration::from_secs(60), test)).await.unwrap();
}

#[tokio::test]
async fn small_and_large_writes_arrive_whole_and_in_order_at_a_slow_reader() {
    run(async {
        let (mut near, mut far) = pair().await;
        let sent: Vec<u8> = (0..2_000_000u32).map(|index| (index % 251) as u8).collect();
        let copy = sent.clone();
        spawn_local(async move {
            let mut sizes = [1, 700, BUFFER, 3, BUFFER + 1, 9000, 9000, 70_000].into_iter().cycle();
            let mut rest = &copy[..];
            while !rest.is_empty() {
                let (piece, later) = rest.split_at(sizes.next().unwrap().min(rest.len()));
                near.write_all(piece).await.unwrap();
                rest = later;
            }
            near.shutdown().await.unwrap();
        });
        let (mut received, mut piece) = (Vec::new(), [0; 1000]);
        while let length @ 1.. = far.read(&mut piece).await.unwrap() {
            received.extend_from_slice(&piece[..length]);
            yield_now().await;
        }
        assert!(received == sent, "{} of {} bytes", received.len(), sent.len());
    })
    .await;
}

#[tokio::test]
async fn a_write_leaves_without_a_flush_and_survives_a_drop() {
    run(async {
        let (mut near, mut far) = pair().await;
        near.write_all(b"1").await.unwrap();
        assert_eq!(far.read_u8().await.unwrap(), b'1');
        near.write_all(b"last").await.unwrap();
        drop(near);
        let mut rest = Vec::new();
        far.read_to_end(&mut rest).await.unwrap();
        assert_eq!(rest, b"last");
    })
    .await;
}

#[tokio::test]
async fn a_peer_that_does_not_read_holds_small_writes_up() {
    run(async {
        let (mut near, _far) = pair().await;
        let mut taken = 0;
        while tokio::time::timeout(Duration::from_millis(100), near.write_all(&[0; 100]))
            .await
            .is_ok()
        {
            taken += 100;
            assert!(taken < 16 << 20, "the writes are being kept in memory");
        }
    })
    .await;
}

#[tokio::test]
async fn writing_to_a_closed_peer_fails() {
    run(async {
        let (mut near, far) = pair().await;
        drop(far);
        while near.write_all(b"x").await.is_ok() {
            yield_now().await;
        }
        assert_eq!(near.write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    })
    .await;
}

#[tokio::test]
async fn another_thread_cannot_reach_a_socket_through_a_handle() {
    run(async {
        let (mut near, _far) = pair().await;
        let elsewhere = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            LocalSet::new().block_on(&runtime.unwrap(), async {
                let _same_places = pair().await;
                near.write(b"x").await.unwrap_err().kind()
            })
        });
        assert_eq!(elsewhere.join().unwrap(), ErrorKind::NotConnected);
    })
    .await;
}

/// The far end is a plain socket, which shows at once what has been sent.
async fn with_plain_peer() -> (BatchedStream, std::net::TcpStream) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_nonblocking(true).unwrap();
    (BatchedStream::new(listener.accept().await.unwrap().0, Traffic::Requests), peer)
}

/// tokio does not promise that tasks run in the order in which they were woken. Batches need it.
#[tokio::test]
async fn the_tasks_that_are_ready_all_run_before_any_of_their_writes_is_sent() {
    run(async {
        let (mut first, first_peer) = with_plain_peer().await;
        let (mut second, _second_peer) = with_plain_peer().await;
        let watched = first_peer.try_clone().unwrap();
        let first = spawn_local(async move { first.write_all(b"1").await.map(|()| first) });
        let second = spawn_local(async move {
            second.write_all(b"2").await.unwrap();
            watched.peek(&mut [0])
        });
        assert_eq!(second.await.unwrap().unwrap_err().kind(), ErrorKind::WouldBlock);
        let _open = first.await.unwrap().unwrap();
        while first_peer.peek(&mut [0]).is_err() {
            yield_now().await;
        }
    })
    .await;
}

/// tokio does not promise to look at the sockets when a task yields. A clean stop needs it.
#[tokio::test]
async fn catching_up_reads_what_a_caller_has_already_sent() {
    run(async {
        let (mut stream, mut peer) = with_plain_peer().await;
        let mut byte = [0];
        let mut read_now = || {
            let cx = &mut Context::from_waker(std::task::Waker::noop());
            Pin::new(&mut stream).poll_read(cx, &mut ReadBuf::new(&mut byte)).is_ready()
        };
        assert!(!read_now());
        std::io::Write::write_all(&mut peer, b"!").unwrap();
        // Time for the byte to cross the loopback, in which the runtime cannot look.
        std::thread::sleep(Duration::from_millis(50));
        catch_up().await;
        assert!(read_now());
    })
    .await;
}

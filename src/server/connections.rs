//! Accepts connections, and keeps their number far under the process's limit of descriptors.
//!
//! A new connection is never turned away, since it may be someone who wants to park the mirror. An old one
//! makes room instead. Those that have not shown the token can only displace each other.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::lock::lock;

const MOST_STRANGERS: usize = 64;
const MOST_CLIENTS: usize = 192;
/// After a failure to accept, as when the process has no descriptor left. Idle connections give some back.
const PAUSE: Duration = Duration::from_millis(20);

/// In the order in which connections give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Stranger,
    IdleClient,
    WaitingClient,
}

/// What a connection is doing, and since when. Each request carries its connection's.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<(Standing, Instant)>>);

impl Activity {
    fn set(&self, standing: Standing) {
        *lock(&self.0) = (standing, Instant::now());
    }

    fn get(&self) -> (Standing, Instant) {
        *lock(&self.0)
    }

    /// Answers a request that has shown the token.
    pub async fn serve<T>(&self, answer: impl Future<Output = T>) -> T {
        self.set(Standing::WaitingClient);
        let answer = answer.await;
        self.set(Standing::IdleClient);
        answer
    }
}

pub async fn serve(listener: TcpListener, router: Router) {
    let mut open: Vec<(Activity, JoinHandle<()>)> = Vec::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|(_, task)| !task.is_finished());
        let Ok((stream, _)) = accepted else {
            let half = open.len().div_ceil(2);
            make_room(&mut open, half, |standing| standing != Standing::WaitingClient);
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        make_room(&mut open, MOST_STRANGERS, |standing| standing == Standing::Stranger);
        make_room(&mut open, MOST_CLIENTS, |standing| standing != Standing::Stranger);

        let activity = Activity(Arc::new(Mutex::new((Standing::Stranger, Instant::now()))));
        let (routes, carried) = (TowerToHyperService::new(router.clone()), activity.clone());
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(carried.clone());
            routes.call(request)
        });
        let connection =
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades();
        open.push((activity, tokio::spawn(async { _ = connection.await })));
        // The other connections get their turn, so that a flood cannot displace one before it is read.
        tokio::task::yield_now().await;
    }
}

/// Closes connections of one kind until there are fewer than `most`: the idle ones first, from the oldest.
fn make_room(open: &mut Vec<(Activity, JoinHandle<()>)>, most: usize, is_of_kind: impl Fn(Standing) -> bool) {
    open.sort_by_key(|(activity, _)| activity.get());
    let of_kind = |(activity, _): &(Activity, _)| is_of_kind(activity.get().0);
    let surplus = (open.iter().filter(|connection| of_kind(connection)).count() + 1).saturating_sub(most);
    for (_, task) in open.extract_if(.., |connection| of_kind(connection)).take(surplus) {
        task.abort();
    }
}

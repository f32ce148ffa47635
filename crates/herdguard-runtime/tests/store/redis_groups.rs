//! Redis servers that fail over: a pair under Sentinel, and a Cluster.

use crate::server::{Server, free_port, wait_until};

pub struct Pair {
    pub primary: Server,
    pub replica: Server,
    pub sentinel: Server,
}

impl Pair {
    /// `settings` are for the primary and the replica.
    pub fn start(settings: &str) -> Self {
        let primary = Server::start(settings);
        let replica = Server::start(&format!("replicaof 127.0.0.1 {}\n{settings}", primary.port));
        wait_until("it replicates", || replica.says("INFO replication", "master_link_status:up"));
        let sentinel = Server::start(&format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 5000",
            primary.port
        ));
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.run("SENTINEL REPLICAS main");
            replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
        });
        Self { primary, replica, sentinel }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", self.sentinel.host())
    }
}

/// A hash tag that lies on each of [`cluster`]'s primaries.
pub const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];

/// Three primaries, and last a replica of the first.
pub fn cluster(settings: &str) -> [Server; 4] {
    let settings = format!(
        "cluster-node-timeout 2000\ncluster-require-full-coverage no\n\
         cluster-replica-validity-factor 0\n{settings}"
    );
    cluster_with(&settings, |_| [(0, 5000), (5001, 10000), (10001, 16383)])
}

/// `slots` is given the first node, and returns each primary's range.
pub fn cluster_with(settings: &str, slots: impl FnOnce(&Server) -> [(u16, u16); 3]) -> [Server; 4] {
    let buses = [(); 4].map(|()| free_port());
    let nodes = buses
        .map(|bus| Server::start(&format!("cluster-enabled yes\ncluster-port {bus}\n{settings}")));
    for (index, (node, (first, last))) in nodes.iter().zip(slots(&nodes[0])).enumerate() {
        node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
    }
    for (index, node) in nodes.iter().enumerate() {
        for (other, bus) in nodes.iter().zip(buses).take(index) {
            node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
        }
    }
    let all_say = |line, text| nodes.iter().all(|node| node.says(line, text));
    wait_until("all know the slots", || all_say("CLUSTER INFO", "cluster_slots_ok:16384"));
    nodes[3].run::<()>(&format!("CLUSTER REPLICATE {}", nodes[0].run::<String>("CLUSTER MYID")));
    wait_until("all know the replica", || all_say("CLUSTER NODES", "slave"));
    wait_until("it replicates", || nodes[3].says("INFO replication", "master_link_status:up"));
    wait_until("the cluster forms", || all_say("CLUSTER INFO", "cluster_state:ok"));
    nodes
}

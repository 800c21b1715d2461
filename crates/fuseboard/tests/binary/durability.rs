//! Crashes, a full disk, and folders that are not this board's to use.

use crate::support::*;
use serde_json::json;
use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Barrier},
    thread,
    time::Duration,
};

#[test]
fn a_hundred_kills_under_load_lose_no_event_and_make_no_dead_letter() {
    let slow = || {
        Service::start(|request, wire| {
            thread::sleep(Duration::from_millis(3));
            reply(wire, 200, "", &request.body)
        })
    };
    let (first, second) = (slow(), slow());
    let config = Board::config(&[&first, &second], "", "");
    let (mut board, mut accepted, mut random) =
        (Board::start(&config), vec![], fastrand::Rng::with_seed(1));
    for round in 0..100 {
        let send_until_killed = |sender| {
            let send = |body: String| {
                Some((
                    board
                        .try_send(&board.calls, "POST /pipelines/p/events", &[], body.as_bytes())
                        .ok()?
                        .json()["id"]
                        .take(),
                    body,
                ))
            };
            (0..).map_while(|number| send(format!("{round} {sender} {number}"))).collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let senders = [0, 1, 2].map(|sender| scope.spawn(move || send_until_killed(sender)));
            thread::sleep(Duration::from_millis(random.u64(20..100)));
            board.signal("KILL");
            accepted.extend(senders.into_iter().flat_map(|sender| sender.join().unwrap()));
        });
        board = board.restart(&config);
    }
    for (id, body) in &accepted {
        assert_eq!(board.ended(id.as_str().unwrap())["result"], json!(body));
    }
    assert_eq!(board.count("dead"), 0);
    for requests in [first.requests(), second.requests()] {
        let mut keys = HashMap::<_, HashSet<_>>::new();
        requests.iter().for_each(|request| {
            _ = keys.entry(&request.body).or_default().insert(request.header("idempotency-key"))
        });
        println!(
            "{} accepted; {} requests for {} events",
            accepted.len(),
            requests.len(),
            keys.len()
        );
        assert!(requests.len() > keys.len() && keys.values().all(|keys| keys.len() == 1));
    }
}

#[test]
fn sigterm_stores_the_runs_in_flight_so_that_none_is_in_doubt() {
    let release = Arc::new(Barrier::new(2));
    let held = release.clone();
    let service = Service::start(move |request, wire| {
        (request.body == b"held").then(|| held.wait());
        reply(wire, 200, "", b"ok")
    });
    let config = Board::config(&[&service], "idempotent: false", "concurrency: 1");
    let mut board = Board::start(&config);
    let ids = [board.event(&[], b"held"), board.event(&[], b"next")];
    eventually(|| service.requests().len() == 1);
    board.signal("TERM");
    assert_eq!(board.ended(&ids[1])["state"], "queued");
    release.wait();
    assert_eq!((board.process.wait().unwrap().code(), service.requests().len()), (Some(0), 1));
    let board = board.restart(&config);
    assert_eq!(
        (ids.map(|id| board.ended(&id)["state"].take()), service.requests().len()),
        (["done", "done"].map(|it| json!(it)), 2)
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_gives_store_unavailable_while_calls_go_on() {
    let service = Service::echoing();
    let config = Board::config(&[&service], "", "");
    let board = Board::start(&config);
    let limit_files_to = |bytes| {
        rlimit::prlimit(
            board.process.id() as i32,
            rlimit::Resource::FSIZE,
            Some((bytes, rlimit::INFINITY)),
            None,
        )
        .unwrap()
    };
    limit_files_to(1 << 20);
    let answers: Vec<_> =
        (0..40).map(|_| board.send("POST /pipelines/p/events", &[], &[b'x'; 50_000])).collect();
    let (accepted, refused): (Vec<_>, Vec<_>) =
        answers.iter().partition(|answer| answer.status() == 202);
    assert!(!accepted.is_empty() && !refused.is_empty());
    refused.iter().for_each(|answer| _ = answer.error(503, "store_unavailable"));
    assert_eq!(board.send("POST /agents/a", &[], b"live").text(), "live");
    assert!(board.log().contains("the store failed"));
    board.send("POST /pipelines/p/events", &[], &[b'x'; 2_000_000]).error(503, "store_unavailable");
    eventually(|| {
        board.command("status").1.contains("WRITE FAILED")
            && board.metric("fuseboard_store_up") == 0.0
    });

    limit_files_to(rlimit::INFINITY);
    eventually(|| board.count("done") == accepted.len() as u64);
    assert_eq!(service.requests().len(), accepted.len() + 1);
    board.ended(&board.event(&[], b"one more"));
    assert_eq!(board.metric("fuseboard_store_up"), 1.0);
    assert_eq!(board.restart(&config).count("done"), accepted.len() as u64 + 1);
}

#[test]
fn a_second_board_is_refused_the_folder_unless_it_has_no_use_for_it() {
    let service = Service::echoing();
    let config = Board::config(&[&service], "", "");
    let board = Board::start(&config);
    assert!(
        matches!(board.command("serve"), (2, said) if said.contains("fuseboard-data: another board is using it"))
    );
    let only_calls =
        Board::start_in(board.folder.clone(), &config[..config.find("pipelines").unwrap()], &[]);
    assert!(only_calls.log().contains("forced breakers will not outlast a restart"));
    assert_eq!(only_calls.get("/agents/a").status(), 200);
}

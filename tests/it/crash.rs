//! Invariants 1 and 3: after kill -9 at any moment, each acknowledged sample is there once, bit for bit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Client, Server, wait_until};
use crate::wire::{self, Label, STALE_BITS, Sample, Series};

const KILLS: usize = 50;
const WRITERS: usize = 3;
const SERIES: usize = 60;
const HOUR: i64 = 3_600_000;
/// The rounds are an hour apart, and so cross two midnights.
const START: i64 = 1_700_000_000_000;

/// A series' number and a time.
type Key = (usize, i64);
type Samples = Vec<(Key, u64)>;

#[test]
fn acknowledged_samples_survive_kill_9() {
    let mut rng = Rng::with_seed(9);
    let mut server = Server::with_flags(&["--flush-size", "16KiB"]);
    let mut durable = BTreeMap::new();
    let (mut requests, mut flushes, mut compactions) = (0, 0.0, 0.0);
    for round in 0..KILLS {
        let (client, acknowledgements) = (server.client.clone(), AtomicUsize::new(0));
        let (client, acknowledgements) = (&client, &acknowledgements);
        let sent: Vec<_> = scope(|threads| {
            let writer = |mut rng| {
                threads.spawn(move || write_until_killed(client, &mut rng, round, acknowledgements))
            };
            let writers = [(); WRITERS].map(|()| writer(rng.fork()));
            let admins = [("flush", rng.fork()), ("compact", rng.fork())].map(|(action, mut rng)| {
                threads.spawn(move || repeat_until_killed(client, &mut rng, action))
            });

            // Left to chance, nearly every kill would come before the first flush has ended.
            let finished = |work: &str| client.metric(&format!("luciola_{work}_total")).unwrap();
            let enough = rng.usize(1..60);
            let is_time = || match round % 5 {
                0 | 1 => acknowledgements.load(Relaxed) >= enough,
                2 | 3 => finished("flushes") > 0.0,
                _ => finished("compactions") > 0.0,
            };
            let failed =
                || writers.iter().any(|w| w.is_finished()) || admins.iter().any(|admin| admin.is_finished());
            wait_until("it is time to kill", || failed() || is_time());
            sleep(Duration::from_micros(rng.u64(..20_000)));
            let (failed, done) = (failed(), [finished("flushes"), finished("compactions")]);
            server.kill();
            assert!(!failed, "a request failed before the kill");
            (flushes, compactions) = (flushes + done[0], compactions + done[1]);
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        requests += acknowledgements.load(Relaxed);
        if round % 4 == 0 {
            // Recovery itself is interrupted.
            server.respawn();
            sleep(Duration::from_millis(rng.u64(..30)));
        }
        server.restart();

        let mut in_doubt = BTreeSet::new();
        for (acknowledged, unanswered) in sent {
            for (key, bits) in acknowledged {
                durable.entry(key).and_modify(|old| *old = winner(*old, bits)).or_insert(bits);
            }
            in_doubt.extend(unanswered);
        }
        let found = read(&server);
        check(round, &found, &durable, &in_doubt);
        // What a reader has seen must stay too.
        durable = found;
    }
    let samples = durable.len();
    println!("{KILLS} kills: {requests} writes, {samples} samples, {flushes} flushes, {compactions} merges");
    server.admin("compact");
    check(KILLS, &read(&server), &durable, &BTreeSet::new());
    let real = durable.values().filter(|&&bits| bits != STALE_BITS).count();
    assert_eq!(server.metric("luciola_stored_samples"), Some(real as f64), "the files hold each sample once");
}

/// A sample of a request that got no reply may be there or not.
fn check(
    round: usize,
    found: &BTreeMap<Key, u64>,
    durable: &BTreeMap<Key, u64>,
    in_doubt: &BTreeSet<(Key, u64)>,
) {
    let lost = durable.iter().find(|(key, _)| !found.contains_key(key));
    assert_eq!(lost, None, "lost by kill {round}");
    for (key, &bits) in found {
        let expected = durable.get(key).copied();
        let arrived =
            || in_doubt.contains(&(*key, bits)) && expected.is_none_or(|old| winner(old, bits) == bits);
        assert!(
            expected == Some(bits) || arrived(),
            "kill {round}: {key:?} holds {bits:x}, not {expected:x?}"
        );
    }
}

/// A real value beats a stale marker, and then the greater in IEEE total order wins.
fn winner(a: u64, b: u64) -> u64 {
    let by_value = || f64::from_bits(a).total_cmp(&f64::from_bits(b));
    if (a != STALE_BITS).cmp(&(b != STALE_BITS)).then_with(by_value).is_ge() { a } else { b }
}

fn read(client: &Client) -> BTreeMap<Key, u64> {
    let mut found = BTreeMap::new();
    for series in client.read_all() {
        let number =
            (0..SERIES).find(|&number| labels(number) == series.labels).expect("a series never written");
        for sample in series.samples {
            assert_eq!(
                found.insert((number, sample.time), sample.bits),
                None,
                "twice: {number} at {}",
                sample.time
            );
        }
    }
    found
}

fn labels(number: usize) -> Vec<Label> {
    let (name, job) = (format!("metric_{}", number % 5), format!("job/{}", number % 3));
    wire::labels(&[("__name__", &name), ("gpu", &number.to_string()), ("job", &job)])
}

/// Returns what was acknowledged, and the last request, which was not.
fn write_until_killed(
    client: &Client,
    rng: &mut Rng,
    round: usize,
    count: &AtomicUsize,
) -> (Samples, Samples) {
    let (mut acknowledged, mut clock) = (Samples::new(), START + HOUR * round as i64);
    loop {
        clock += 15_000;
        let mut samples = Samples::new();
        for _ in 0..rng.usize(1..60) {
            let number = rng.usize(..SERIES);
            samples.push(match (rng.u32(..20), rng.choice(&acknowledged)) {
                (0, Some(&repeated)) => repeated,
                (1, Some(&(key, _))) => (key, value(rng, key.0)),
                (2, _) => {
                    ((number, START + rng.i64(-24..=round as i64) * HOUR + rng.i64(0..9)), value(rng, number))
                }
                _ => ((number, clock), value(rng, number)),
            });
        }
        let series = samples.iter().map(|&((number, time), bits)| Series {
            labels: labels(number),
            samples: vec![Sample { bits, time }],
            histograms: Vec::new(),
        });
        let body = wire::write_body(&series.collect::<Vec<_>>());
        loop {
            match client.try_send("POST", "/api/v1/write", wire::WRITE_HEADERS, &body) {
                Err(_) => return (acknowledged, samples),
                Ok(reply) if reply.status == 503 => sleep(Duration::from_millis(5)),
                Ok(reply) => break drop(reply.expect(204)),
            }
        }
        acknowledged.extend(samples);
        // However long a round takes, what each check reads back stays small.
        if count.fetch_add(1, Relaxed) > 60 {
            sleep(Duration::from_millis(rng.u64(..100)));
        }
    }
}

/// Series hold integers, decimals or arbitrary doubles, each with odd values strewn in.
fn value(rng: &mut Rng, series: usize) -> u64 {
    let odd = [-0.0, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 5e-324, 0.1 + 0.2, 9.223372036854776e18];
    match (rng.u32(..40), series % 4) {
        (0, _) => STALE_BITS,
        (1, _) => rng.u64(..) | f64::INFINITY.to_bits() | 1,
        (2, _) => odd[rng.usize(..odd.len())].to_bits(),
        (_, 0) => f64::from(rng.u8(..=100)).to_bits(),
        (_, 1) => (f64::from(rng.i32(-700_000..700_000)) / 1000.0).to_bits(),
        (_, 2) => (rng.u64(..1 << 53) as f64).to_bits(),
        _ => rng.u64(..),
    }
}

fn repeat_until_killed(client: &Client, rng: &mut Rng, action: &str) {
    loop {
        sleep(Duration::from_millis(rng.u64(..30)));
        let Ok(reply) = client.try_send("POST", &format!("/api/v1/admin/{action}"), &[], b"") else { return };
        reply.expect(204);
    }
}

//! The contract of every store: facts, and the news of them.

use std::time::Duration;

use herdguard_core::sync::{Cursor, FactWrite, NEWS_PAGE, News, SyncRequest, When, Written};

use crate::world::{END, SECOND, START, World, on_each};

on_each!([memory, sqlite, redis] [
    a_fact_stands_until_it_expires_or_is_removed,
    a_claim_is_won_once_within_its_hold,
    the_higher_version_stands,
    the_news_comes_in_pages_and_has_only_what_stands,
    a_cursor_from_a_lost_store_starts_again,
    a_clock_set_back_hides_no_news_and_blocks_no_claim,
]);

fn news(key: &str, value: &str, until: u64) -> FactWrite {
    FactWrite { is_news: true, ..FactWrite::new(key, value, until, When::ALWAYS) }
}

async fn write(world: &World, write: FactWrite) -> Written {
    let ask = SyncRequest { facts: vec![write], ..SyncRequest::default() };
    world.ask("a", ask).await.facts.remove(0)
}

async fn value(world: &World, key: &str) -> Option<String> {
    write(world, FactWrite::read(key)).await.fact.map(|fact| fact.value)
}

async fn read(world: &World, cursor: Cursor) -> News {
    world.ask("b", SyncRequest { cursor: Some(cursor), ..SyncRequest::default() }).await.news
}

fn values(news: &News) -> Vec<String> {
    news.facts.iter().map(|(_, fact)| fact.value.clone()).collect()
}

async fn a_fact_stands_until_it_expires_or_is_removed(world: World) {
    write(&world, news("é \"", "{\0}\n", START + SECOND)).await;
    write(&world, news("other", "1", END)).await;
    world.pass(SECOND - 1);
    assert_eq!(value(&world, "é \"").await.as_deref(), Some("{\0}\n"));
    world.pass(1);
    write(&world, news("other", "", START)).await;
    assert_eq!([value(&world, "é \"").await, value(&world, "other").await], [None, None]);
    assert_eq!(read(&world, Cursor::default()).await.facts, []);
}

async fn a_claim_is_won_once_within_its_hold(world: World) {
    let claim = FactWrite::new("usage", "", END, When::OlderThan(Duration::from_secs(60)));
    for (wait, won) in [(0, true), (60 * SECOND - 1, false), (1, true), (0, false)] {
        world.pass(wait);
        assert_eq!(write(&world, claim.clone()).await.won, won);
    }
}

async fn the_higher_version_stands(world: World) {
    let version = async |value, when| {
        write(&world, FactWrite::new("paused", value, END, when)).await.fact.unwrap().version
    };
    assert_eq!(version("yes", When::ALWAYS).await, START);
    assert_eq!(version("no", When::ALWAYS).await, START + 1);
    assert_eq!(version("yes", When::Below(START)).await, START + 1);
    assert_eq!(value(&world, "paused").await.unwrap(), "no");
    assert_eq!(version("yes", When::Below(START + 2)).await, START + 2);
    assert_eq!(value(&world, "paused").await.unwrap(), "yes");
}

async fn the_news_comes_in_pages_and_has_only_what_stands(world: World) {
    let mut facts: Vec<_> = (0..600).map(|n| news(&n.to_string(), &n.to_string(), END)).collect();
    facts.extend([news("0", "again", END), FactWrite::new("quiet", "", END, When::ALWAYS)]);
    world.ask("a", SyncRequest { facts, ..SyncRequest::default() }).await;
    let (mut heard, mut cursor) = (Vec::new(), Cursor::default());
    for (length, has_more) in [(NEWS_PAGE, true), (NEWS_PAGE, true), (88, false), (0, false)] {
        let page = read(&world, cursor).await;
        assert_eq!(
            (page.facts.len(), page.has_more, page.after),
            (length, has_more, cursor.position)
        );
        heard.extend(values(&page));
        cursor = page.cursor;
    }
    let expected = (1..600).map(|n| n.to_string()).chain(["again".to_owned()]);
    assert_eq!(heard, expected.collect::<Vec<_>>());
}

async fn a_cursor_from_a_lost_store_starts_again(world: World) {
    write(&world, news("key", "1", END)).await;
    let Cursor { made, position } = read(&world, Cursor::default()).await.cursor;
    for stale in [Cursor { made: made - 1, position }, Cursor { made, position: position + 1 }] {
        let news = read(&world, stale).await;
        assert_eq!((news.after, news.facts.len()), (0, 1));
    }
}

async fn a_clock_set_back_hides_no_news_and_blocks_no_claim(world: World) {
    let claim =
        FactWrite { when: When::OlderThan(Duration::from_secs(60)), ..news("key", "", END) };
    write(&world, claim.clone()).await;
    let cursor = read(&world, Cursor::default()).await.cursor;
    world.set(START - 3600 * SECOND);
    assert!(write(&world, claim.clone()).await.won && !write(&world, claim).await.won);
    assert_eq!(read(&world, cursor).await.facts.len(), 1);
}

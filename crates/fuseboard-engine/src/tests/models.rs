//! Which agent and which upstream a model call goes to.

use super::*;
use fuseboard_core::breaker::State;
use fuseboard_llm::{Request, Route};

#[tokio::test]
async fn an_exact_name_wins_and_then_the_longest_prefix() {
    let rig = rig(vec![vec![Act::Hang]], |plan| {
        plan.agents = ["*", "gpt-*", "gpt-4*", "gpt-4o"].map(|name| agent(name, vec![0])).into();
    });
    let found =
        ["gpt-4o", "gpt-4o-mini", "gpt-5", "o3"].map(|it| rig.board.agent(it).unwrap().name());
    assert_eq!(found, ["gpt-4o", "gpt-4*", "gpt-*", "*"]);
}

#[tokio::test(start_paused = true)]
async fn a_count_of_tokens_does_not_close_a_breaker() {
    let counted = Act::Answer(200, vec![], vec![(0, r#"{"input_tokens":3}"#.into())]);
    let rig = rig(vec![vec![counted]], |plan| {
        plan.upstreams[0].api = Api::Model(Provider::Anthropic);
        plan.upstreams[0].breaker = opens_after(1);
    });
    rig.board.upstreams()[0].breaker().trip();
    sleep(SECOND * 30).await;
    for _ in 0..2 {
        let request = Request::parse(Route::CountTokens, r#"{"model":"m","messages":[]}"#.into());
        let call = Call::new(None, HeaderMap::new(), Payload::Model(request.unwrap()));
        assert_eq!((rig.send(call).await.0, rig.state(0)), ("a 200".into(), State::HalfOpen));
    }
}

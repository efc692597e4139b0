//! Measures memable.

#[path = "../measure.rs"]
mod measure;

use memable::{Context, Engine, EngineError, WorkflowState};
use std::sync::Arc;

async fn three_steps(ctx: Context) -> Result<(), EngineError> {
    let mut text: String = ctx.input()?.expect("input");
    for key in ["one", "two", "three"] {
        text = ctx.step(key).run(async move || Ok(text.clone())).await?;
    }
    // A workflow has no return value; its last status is stored with its completion.
    ctx.set_status(text);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut engine = Engine::builder().open("memable.redb").unwrap().build();
    engine.register("bench", three_steps);
    engine.start().await.unwrap();
    let engine = Arc::new(engine);

    let workflow = move |_id, text: String| {
        let engine = engine.clone();
        async move {
            let invocation = engine.invoke("bench").input(text).await.unwrap();
            match invocation.wait().await {
                WorkflowState::Completed(Some(result)) => result,
                other => panic!("workflow ended as {other}"),
            }
        }
    };
    println!("{}", measure::report("memable", "0.1.5", workflow).await);
}

//! Joins two tables in 256 MiB: `cargo run --example join -- LEFT RIGHT LEFT_KEY RIGHT_KEY OUTPUT`.

use spilljoin::{Join, Output, Settings, Step};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [left, right, left_on, right_on, output] = &arguments[..] else {
        return Err("give LEFT RIGHT LEFT_KEY RIGHT_KEY OUTPUT".into());
    };
    let mut step = Step::on(right.as_str(), left_on);
    if left_on != right_on {
        (step.left_on, step.right_on) = (step.on.take(), Some(right_on.clone()));
    }
    let settings = Settings { memory: Some("256MiB".parse()?), ..Settings::default() };
    let stats = Join::new(left.as_str(), step).run(&Output::file(output), &settings)?;
    eprintln!("{} rows by {} in {:.2} s", stats.rows_out, stats.strategy, stats.seconds);
    Ok(())
}

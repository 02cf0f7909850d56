//! Statistics under updates, against sorting and counting by hand.

use deltabus::Value;

use crate::fixture::{Desk, catch_up};

#[test]
fn a_median_and_a_variance_follow_every_change_and_restart() {
    let mut desk = Desk::new(
        "CREATE CHANGELOG t (id INT PRIMARY KEY, v INT);
         CREATE CHANGELOG x AS SELECT median(v) AS middle, var_pop(v) AS spread FROM t",
    );
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows = [None; 12];
    let mut job = desk.job("x");
    for step in 0..600 {
        let id = random.usize(..rows.len());
        // It empties and fills by turns.
        rows[id] = (step / 60 % 2 == 0 && random.u8(..5) > 0).then(|| random.i64(-4..5));
        desk.write(&match rows[id] {
            Some(value) => format!("INSERT INTO t VALUES ({id}, {value})"),
            None => format!("DELETE FROM t WHERE id = {id}"),
        });
        if step % 140 == 30 {
            job.close().unwrap();
            job = desk.job("x");
        }
        catch_up(&mut job);

        let mut values: Vec<_> = rows.into_iter().flatten().collect();
        values.sort_unstable();
        let count = values.len();
        let expected = values.get(count / 2).map_or([Value::Null, Value::Null], |upper| {
            let sum: i64 = values.iter().sum();
            let squares: i64 = values.iter().map(|value| value * value).sum();
            let spread = (squares * count as i64 - sum * sum) as f64 / (count * count) as f64;
            [((values[(count - 1) / 2] + upper) as f64 / 2.0).into(), spread.into()]
        });
        let outcome = desk.session.execute("SELECT * FROM x").unwrap();
        assert_eq!(outcome.rows(), [expected], "step {step}: {values:?}");
    }
}

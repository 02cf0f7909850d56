use crate::fixture::Desk;

#[test]
fn the_manuals_statements_run() {
    for (page, relation, rows) in
        [("sql", "copy", 2), ("applications", "average", 0), ("time-series", "bars", 0)]
    {
        let mut desk = Desk::new("");
        let text = std::fs::read_to_string(format!("../docs/{page}.md")).unwrap();
        text.split("```sql")
            .skip(1)
            .for_each(|block| desk.feed(block.split("```").next().unwrap()));
        assert_eq!(desk.all(relation).len(), rows);
    }
}

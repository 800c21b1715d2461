//! The record of what people did: notes named `action/` and a number of 15 digits.

use super::{
    read::{all, one},
    write::run,
};
use crate::ACTIONS_KEPT;
use rusqlite::{Connection, Result};

const ACTIONS: &str = "FROM notes WHERE name GLOB 'action/*'";

pub fn add(connection: &mut Connection, line: &str) -> Result<()> {
    let db = connection.transaction()?;
    let sql =
        format!("SELECT CAST(substr(name, 8) AS INTEGER) {ACTIONS} ORDER BY name DESC LIMIT 1");
    let number = one(&db, &sql, [], |row| row.get::<_, usize>(0))?.unwrap_or(0) + 1;
    let name = |number: usize| format!("action/{number:015}");
    run(&db, "INSERT INTO notes VALUES (?, ?)", [&name(number), line])?;
    run(
        &db,
        &format!("DELETE {ACTIONS} AND name <= ?"),
        [name(number.saturating_sub(ACTIONS_KEPT))],
    )?;
    db.commit()
}

pub fn read(db: &Connection, skip: usize, limit: usize) -> Result<Vec<String>> {
    let sql = format!("SELECT text {ACTIONS} ORDER BY name DESC LIMIT ? OFFSET ?");
    all(db, &sql, [limit, skip.min(ACTIONS_KEPT)], |row| row.get(0))
}

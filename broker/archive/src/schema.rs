//! Making the tables, and checking that those which are there can be used.

use crate::columns::Columns;
use crate::failure::{Attempt, Failure};
use crate::sql::{Connection, Dialect, Statement};

const FORMAT: i64 = 1;

/// SQLite's own shell ignores foreign keys unless it is told otherwise.
const SQLITE_CASCADE: &str = "
    CREATE TRIGGER tidings_delete_attachments AFTER DELETE ON tidings_messages BEGIN
        DELETE FROM tidings_attachments WHERE log = old.log AND position = old.position;
    END;";

/// Makes what is missing. Where nothing is, it needs no right to change tables and waits for no writer.
pub(crate) async fn prepare(connection: &mut Connection, columns: &Columns) -> Attempt<()> {
    check_encoding(connection).await?;
    if changes(connection, columns).await?.is_empty() {
        return Ok(());
    }
    connection.begin("tidings schema").await?;
    // Another broker may have made them meanwhile.
    for change in changes(connection, columns).await? {
        connection.script(&change).await?;
    }
    connection.commit().await
}

async fn changes(connection: &mut Connection, columns: &Columns) -> Attempt<Vec<String>> {
    let mut changes = Vec::new();
    if columns_of(connection, "tidings_format").await?.is_empty() {
        changes.extend([tables(connection.dialect()), format!("INSERT INTO tidings_format VALUES ({FORMAT})")]);
    } else {
        check_format(connection).await?;
    }
    let present = columns_of(connection, "tidings_messages").await?;
    let missing = columns.names().filter(|&name| !present.iter().any(|other| other == name));
    changes.extend(missing.map(|name| format!(r#"ALTER TABLE tidings_messages ADD COLUMN "{name}" TEXT"#)));
    Ok(changes)
}

/// Checked on every call, since a newer broker may take over the database at any time.
pub(crate) async fn check_format(connection: &mut Connection) -> Attempt<()> {
    match connection.integer(Statement::new("SELECT version FROM tidings_format", [])).await? {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => Err(Failure::Unfit(format!(
            "its tables have format {newer}, and this broker knows only {FORMAT}; upgrade Tidings, or use another \
             database"
        ))),
        _ => Err(Failure::Unfit("its table tidings_format holds no known version; use another database".into())),
    }
}

/// In another encoding, some bodies would be refused or changed.
async fn check_encoding(connection: &mut Connection) -> Attempt<()> {
    let sql = match connection.dialect() {
        Dialect::Sqlite => "PRAGMA encoding",
        Dialect::Postgres => "SELECT current_setting('server_encoding')",
    };
    match connection.texts(Statement::new(sql, [])).await?.concat().as_str() {
        "UTF-8" | "UTF8" | "SQL_ASCII" => Ok(()),
        other => Err(Failure::Unfit(format!("the database's encoding is {other}; use one made with UTF8"))),
    }
}

/// Empty if there is no such table.
async fn columns_of(connection: &mut Connection, table: &str) -> Attempt<Vec<String>> {
    let sql = match connection.dialect() {
        Dialect::Sqlite => "SELECT lower(name) FROM pragma_table_info(?)",
        Dialect::Postgres => {
            "SELECT attname::text FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
             WHERE relname = ?::name AND pg_table_is_visible(attrelid) AND NOT attisdropped"
        }
    };
    connection.texts(Statement::new(sql, [table.to_owned().into()])).await
}

fn tables(dialect: Dialect) -> String {
    let (types, more) = match dialect {
        Dialect::Sqlite => (["INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "TEXT", "BLOB"], SQLITE_CASCADE),
        Dialect::Postgres => (["BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "TIMESTAMPTZ", "JSONB", "BYTEA"], ""),
    };
    let words = ["{key}", "{time}", "{json}", "{bytes}"].into_iter().zip(types);
    words.fold(include_str!("tables.sql").to_owned(), |sql, (word, name)| sql.replace(word, name)) + more
}

//! A key-value server that speaks Redis's protocol: a task for each client, and one map behind a lock.
//!
//! ```text
//! cargo run --release --example kv_server [ADDRESS]
//! redis-cli -p 6380 set greeting hello
//! redis-benchmark -p 6380 -t ping,set,get,incr,mset -P 16
//! ```
//!
//! It has no passwords, so keep it on loopback.

mod server;

use runtime::sync::RwLock;
use server::{Connection, new_protocol_error, parse_number};
use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

const MAX_LINE_LENGTH: usize = 64 << 10;
const MAX_WORD_COUNT: usize = 64 << 10;
/// For all the words of one command together.
const MAX_COMMAND_SIZE: usize = 16 << 20;

/// Shared, so that a reply is written after the lock is released.
type Value = Arc<[u8]>;

static STORE: LazyLock<RwLock<HashMap<Vec<u8>, Value>>> = LazyLock::new(RwLock::default);

#[runtime::main]
fn main() -> ExitCode {
    server::run("127.0.0.1:6380", serve)
}

enum Reply {
    Status(&'static str),
    Error(String),
    Integer(i64),
    Bulk(Option<Value>),
    Array(Vec<Reply>),
}

fn serve(connection: &mut Connection) -> io::Result<()> {
    let mut line = Vec::new();
    while !connection.is_at_eof()? {
        let mut words = match read_command(connection, &mut line) {
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return send_reply(connection, &Reply::Error(format!("Protocol error: {error}")));
            }
            result => result?,
        };
        let Some((name, arguments)) = words.split_first_mut() else { continue };
        name.make_ascii_uppercase();
        send_reply(connection, &execute_command(name, arguments))?;
        if name == b"QUIT" {
            break;
        }
    }
    Ok(())
}

/// Reads an array of strings, or a line of words as typed by hand.
fn read_command(connection: &mut Connection, line: &mut Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
    connection.read_line(line, MAX_LINE_LENGTH)?;
    let Some(count) = line.strip_prefix(b"*") else {
        return Ok(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(Vec::from).collect());
    };
    let count = parse_number(count)
        .filter(|&count| count <= MAX_WORD_COUNT)
        .ok_or_else(|| new_protocol_error("invalid multibulk length"))?;
    let (mut words, mut remaining_size) = (Vec::new(), MAX_COMMAND_SIZE);
    for _ in 0..count {
        connection.read_line(line, MAX_LINE_LENGTH)?;
        let length = line.strip_prefix(b"$").and_then(parse_number).filter(|&length| length <= remaining_size);
        let length = length.ok_or_else(|| new_protocol_error("invalid bulk length"))?;
        remaining_size -= length;
        // Memory grows with what arrives, not with what is announced.
        let mut word = Vec::new();
        (&mut connection.input).take(length as u64).read_to_end(&mut word)?;
        connection.read_line(line, MAX_LINE_LENGTH)?;
        if !line.is_empty() {
            return Err(new_protocol_error("a string is longer than announced"));
        }
        words.push(word);
    }
    Ok(words)
}

fn execute_command(name: &[u8], arguments: &[Vec<u8>]) -> Reply {
    let bulk = |bytes: &[u8]| Reply::Bulk(Some(bytes.into()));
    let count = |count: usize| Reply::Integer(count as i64);
    match (name, arguments) {
        (b"PING", []) => Reply::Status("PONG"),
        (b"PING" | b"ECHO", [message]) => bulk(message),
        (b"QUIT", _) => Reply::Status("OK"),
        (b"GET", [key]) => Reply::Bulk(STORE.read().get(key).cloned()),
        (b"MGET", [_, ..]) => {
            let store = STORE.read();
            Reply::Array(arguments.iter().map(|key| Reply::Bulk(store.get(key).cloned())).collect())
        }
        (b"SET", [_, _]) | (b"MSET", [_, _, ..]) if arguments.len().is_multiple_of(2) => {
            STORE.write().extend(arguments.chunks(2).map(|pair| (pair[0].clone(), pair[1].as_slice().into())));
            Reply::Status("OK")
        }
        (b"INCR", [key]) => add_to_value(key, 1),
        (b"DECR", [key]) => add_to_value(key, -1),
        (b"DEL", [_, ..]) => {
            let mut store = STORE.write();
            count(arguments.iter().filter_map(|key| store.remove(key)).count())
        }
        (b"EXISTS", [_, ..]) => {
            let store = STORE.read();
            count(arguments.iter().filter(|&key| store.contains_key(key)).count())
        }
        (b"DBSIZE", []) => count(STORE.read().len()),
        // redis-benchmark asks for the persistence settings. There are none, so each is empty.
        (b"CONFIG", [get, setting]) if get.eq_ignore_ascii_case(b"GET") => Reply::Array(vec![bulk(setting), bulk(b"")]),
        _ => Reply::Error(format!("unknown command or wrong number of arguments for '{}'", name.escape_ascii())),
    }
}

fn add_to_value(key: &[u8], amount: i64) -> Reply {
    let mut store = STORE.write();
    let old: Option<i64> = store.get(key).map_or(Some(0), |value| str::from_utf8(value).ok()?.parse().ok());
    let Some(new) = old.and_then(|old| old.checked_add(amount)) else {
        return Reply::Error("value is not an integer or out of range".to_owned());
    };
    store.insert(key.to_vec(), new.to_string().as_bytes().into());
    Reply::Integer(new)
}

fn send_reply(connection: &mut Connection, reply: &Reply) -> io::Result<()> {
    match reply {
        Reply::Status(status) => write!(connection, "+{status}\r\n"),
        Reply::Error(message) => write!(connection, "-ERR {message}\r\n"),
        Reply::Integer(integer) => write!(connection, ":{integer}\r\n"),
        Reply::Bulk(None) => write!(connection, "$-1\r\n"),
        Reply::Bulk(Some(value)) => {
            write!(connection, "${}\r\n", value.len())?;
            connection.write_all(value)?;
            connection.write_all(b"\r\n")
        }
        Reply::Array(replies) => {
            write!(connection, "*{}\r\n", replies.len())?;
            replies.iter().try_for_each(|reply| send_reply(connection, reply))
        }
    }
}

//! A client of the API that shares no code with the product's.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use crate::shell::{Job, Shell};

pub struct Api {
    pub address: String,
    pub token: String,
}

impl Api {
    pub fn of(shell: &Shell, job: &Job) -> Self {
        let entry = std::fs::read(shell.path(format!("runtime/loop-{}.json", job.id()))).unwrap();
        let entry: Value = serde_json::from_slice(&entry).unwrap();
        let address = entry["url"].as_str().unwrap().strip_prefix("http://").unwrap();
        Self { address: address.into(), token: entry["token"].as_str().unwrap().into() }
    }

    /// The headers that are admitted.
    pub fn owner(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}\r\n", self.address, self.token)
    }

    /// Sends a request, such as `GET /`, and leaves its answer unread.
    pub fn begin(&self, request: &str, headers: &str, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(stream, "{request} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).unwrap();
        _ = stream.write_all(body);
        stream
    }

    pub fn status(&self) -> Value {
        let mut stream = self.begin("GET /v1/status", &(self.owner() + "Connection: close\r\n"), b"");
        assert_eq!(read_head(&mut stream).0, 200);
        serde_json::from_reader(std::io::BufReader::new(stream)).unwrap()
    }

    /// The answer's status and its body.
    pub fn post(&self, route: &str, body: &Value) -> (u16, Vec<u8>) {
        let headers = self.owner() + "Connection: close\r\n";
        let mut stream = self.begin(&format!("POST /v1/{route}"), &headers, body.to_string().as_bytes());
        let (status, mut body) = (read_head(&mut stream).0, Vec::new());
        stream.read_to_end(&mut body).unwrap();
        (status, body)
    }
}

/// An answer's status, and its headers.
pub fn read_head(stream: &mut TcpStream) -> (u16, String) {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    (head[9..12].parse().unwrap(), head)
}

/// A line of JSON, and the arrays that it lists.
pub struct Packet {
    pub header: Value,
    body: Vec<u8>,
}

impl Packet {
    pub fn new(bytes: &[u8]) -> Self {
        let (line, body) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);
        Self { header: serde_json::from_slice(line).unwrap(), body: body.into() }
    }

    /// Its shape and its values.
    pub fn array(&self, name: &str) -> (Vec<usize>, Vec<f64>) {
        let listing = self.header["arrays"].as_array().unwrap().iter().find(|array| array["name"] == name);
        let listing = listing.unwrap_or_else(|| panic!("no {name} in {}", self.header));
        let shape: Vec<usize> = serde_json::from_value(listing["shape"].clone()).unwrap();
        let kind = listing["type"].as_str().unwrap();
        let bytes =
            self.body[listing["offset"].as_u64().unwrap() as usize..].chunks(kind[2..].parse().unwrap());
        let values = bytes.take(shape.iter().product()).map(|value| match kind {
            "<f4" => f32::from_le_bytes(value.try_into().unwrap()).into(),
            _ => value.iter().rev().fold(0.0, |sum, &byte| 256.0 * sum + f64::from(byte)),
        });
        (shape.clone(), values.collect())
    }
}

//! The `strehl` command, used as a user would.

mod accept;
mod analyze;
mod api;
mod calibrate;
mod capture;
mod completions;
mod console;
mod control;
mod doctor;
mod export;
mod files;
mod gpu;
mod invert;
mod library;
mod outside;
mod recording;
mod released;
mod replay;
mod run;
mod service;
mod shell;
mod spots;
mod tune;
mod two_processes;
mod vendors;
mod verdicts;

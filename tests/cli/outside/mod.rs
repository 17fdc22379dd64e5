//! A loop in one process, with its camera and its mirror in this one, over UDP on loopback. The mirror checks
//! every command, and neither shares any code with the product.

mod bench;
mod campaign;
mod endings;
mod requests;

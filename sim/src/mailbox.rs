//! Hands the newest of a series of equally long messages from one thread to another.
//!
//! Real-time contract: neither side allocates, locks, waits or retries. Of three slots each side owns
//! one, and trades it for the spare. A message that is overtaken before it is read is dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// This bit is set beside the spare slot's number while that slot holds a message that has not been read.
const UNREAD: usize = 4;

struct MailboxSlots {
    words: [Box<[AtomicU32]>; 3],
    spare: AtomicUsize,
}

pub(crate) struct MailboxSender {
    slots: Arc<MailboxSlots>,
    own: usize,
}

pub(crate) struct MailboxReceiver {
    slots: Arc<MailboxSlots>,
    own: usize,
}

/// A mailbox for messages of `words` words. It starts with a message of zeros.
pub(crate) fn mailbox(words: usize) -> (MailboxSender, MailboxReceiver) {
    let words = [(); 3].map(|()| (0..words).map(|_| AtomicU32::new(0)).collect());
    let slots = Arc::new(MailboxSlots { words, spare: AtomicUsize::new(2) });
    (MailboxSender { slots: slots.clone(), own: 0 }, MailboxReceiver { slots, own: 1 })
}

impl MailboxSender {
    pub(crate) fn post(&mut self, message: &[u32]) {
        self.slots.words[self.own].iter().zip(message).for_each(|(word, &value)| word.store(value, Relaxed));
        // Pairs with the swap in `MailboxReceiver::newest`: each side is done with the slot that it gives up.
        self.own = self.slots.spare.swap(self.own | UNREAD, AcqRel) & !UNREAD;
    }
}

impl MailboxReceiver {
    /// Copies the newest message, whether or not it was read before.
    pub(crate) fn newest(&mut self, message: &mut [u32]) {
        if self.slots.spare.load(Relaxed) & UNREAD != 0 {
            // Pairs with the swap in `MailboxSender::post`.
            self.own = self.slots.spare.swap(self.own, AcqRel) & !UNREAD;
        }
        message
            .iter_mut()
            .zip(&self.slots.words[self.own])
            .for_each(|(value, word)| *value = word.load(Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_racing_reader_sees_whole_messages_in_order() {
        const LAST: u32 = 100_000;
        let (mut sender, mut receiver) = mailbox(64);
        let racing = std::thread::spawn(move || (1..=LAST).for_each(|count| sender.post(&[count; 64])));
        let (mut message, mut seen) = ([0; 64], 0);
        while seen < LAST {
            receiver.newest(&mut message);
            assert!(message[0] >= seen && message == [message[0]; 64]);
            seen = message[0];
        }
        racing.join().unwrap();
    }
}

//! The device's side of an SCP03 session.

use aes::{
    Aes128,
    cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit, block_padding::Iso7816},
};
use cmac::{Cmac, Mac};
use ring::pbkdf2;

type Block = [u8; 16];

const MAC_BYTES: usize = 8;

/// A command or a reply: its code, its length and its data.
pub fn frame(code: u8, data: &[u8]) -> Vec<u8> {
    [&[code], &(data.len() as u16).to_be_bytes()[..], data].concat()
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Block {
    Cmac::<Aes128>::new_from_slice(key).unwrap().chain_update(parts.concat()).finalize().into_bytes().into()
}

fn derive(key: &[u8], purpose: u8, bits: u8, challenges: &[u8]) -> Block {
    mac(key, &[&[0; 11], &[purpose, 0, 0, bits, 1], challenges])
}

/// The encryption key, and then the MAC key.
pub fn long_term_keys(password: &str) -> [u8; 32] {
    let mut keys = [0; 32];
    let rounds = 10_000.try_into().unwrap();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, b"Yubico", password.as_bytes(), &mut keys);
    keys
}

#[derive(Clone)]
pub struct Channel {
    cipher_key: Block,
    command_key: Block,
    reply_key: Block,
    /// The last command's whole MAC, which the next one covers.
    chain: Block,
    counter: u128,
}

impl Channel {
    /// Also gives the device's challenge and its proof.
    pub fn open(keys: &[u8; 32], host_challenge: &[u8]) -> (Self, Vec<u8>) {
        let own_challenge = crate::curve::random(8);
        let (challenges, (cipher, signing)) = ([host_challenge, &own_challenge].concat(), keys.split_at(16));
        let channel = Self {
            cipher_key: derive(cipher, 4, 128, &challenges),
            command_key: derive(signing, 6, 128, &challenges),
            reply_key: derive(signing, 7, 128, &challenges),
            chain: [0; 16],
            counter: 0,
        };
        let proof = derive(&channel.command_key, 0, 64, &challenges);
        (channel, [&own_challenge, &proof[..8]].concat())
    }

    /// What follows the session's number in an authentic message.
    pub fn authenticate<'a>(&mut self, message: &'a [u8]) -> Option<&'a [u8]> {
        let (signed, given) = message.split_last_chunk::<MAC_BYTES>()?;
        self.chain = mac(&self.command_key, &[&self.chain, signed]);
        signed.get(4..).filter(|_| self.chain.starts_with(given))
    }

    /// Decrypts a command, and gives the message that carries the answer to it.
    pub fn converse(&mut self, session: u8, sealed: &[u8], answer: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
        self.counter += 1;
        let encrypt = |start: &[u8], plain: &[u8]| {
            cbc::Encryptor::<Aes128>::new_from_slices(&self.cipher_key, start)
                .unwrap()
                .encrypt_padded_vec::<Iso7816>(plain)
        };
        let start = &encrypt(&[0; 16], &self.counter.to_be_bytes())[..16];
        let decryptor = cbc::Decryptor::<Aes128>::new_from_slices(&self.cipher_key, start).unwrap();
        let sealed = encrypt(start, &answer(&decryptor.decrypt_padded_vec::<Iso7816>(sealed).unwrap()));
        let mut reply = frame(0x85, &[&[session], &sealed[..], &[0; MAC_BYTES]].concat());
        let (signed, end) = reply.split_last_chunk_mut::<MAC_BYTES>().unwrap();
        end.copy_from_slice(&mac(&self.reply_key, &[&self.chain, signed])[..MAC_BYTES]);
        reply
    }
}

//! Prints what it would cost each broker and subscriber if every message had a signature of its own.

use std::time::Instant;

use ed25519_dalek::{Signer, SigningKey};

const MESSAGES: u32 = 20_000;

fn main() -> anyhow::Result<()> {
    let signer = SigningKey::from_bytes(&[7; 32]);
    let messages = (0..MESSAGES).map(|number| number.to_le_bytes().repeat(125));
    let signed: Vec<_> = messages.map(|message| (signer.sign(&message), message)).collect();

    let (key, began) = (signer.verifying_key(), Instant::now());
    for (signature, message) in &signed {
        key.verify_strict(message, signature)?;
    }
    println!("{}", serde_json::json!({ "verify_us": began.elapsed().as_secs_f64() * 1e6 / f64::from(MESSAGES) }));
    Ok(())
}

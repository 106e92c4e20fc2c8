#![expect(deprecated, reason = "a member's key is an X25519 one")]

use age::x25519::Identity;

use super::*;
use crate::KmsError;

fn member(number: usize, identity: &Identity) -> Member {
    let (name, recipient) = (format!("node-{number}"), identity.to_public().to_string());
    Member { serial: name.clone(), name, recipient, point: Vec::new(), tpm_key: None }
}

/// With the recovery key, and the members' keys.
fn keyring_of(members: usize) -> (Keyring, Identity, Vec<Identity>) {
    let (recovery, identities) =
        (Identity::generate(), Vec::from_iter((0..members).map(|_| Identity::generate())));
    let mut open = OpenKeyring::new(vec![recovery.to_public().to_string()]).unwrap();
    identities.iter().enumerate().for_each(|(number, identity)| open.admit(member(number, identity)));
    (open.close().unwrap(), recovery, identities)
}

#[test]
fn an_edit_by_someone_without_the_keys_is_noticed() {
    let (keyring, recovery, identities) = keyring_of(1);
    let stranger = Identity::generate();
    let edits: [&dyn Fn(&mut Keyring); 4] = [
        &|keyring| keyring.members.push(member(9, &stranger)),
        &|keyring| keyring.recovery_recipients.push(stranger.to_public().to_string()),
        &|keyring| keyring.revision += 1,
        &|keyring| keyring.keys.push(keyring_of(1).0.keys.remove(0)),
    ];
    for edit in edits {
        let mut edited = keyring.clone();
        edit(&mut edited);
        assert!(matches!(edited.open_as_member(&identities[0]), Err(KmsError::Tampered)));
        assert!(matches!(edited.open_for_recovery(&[&recovery]), Err(KmsError::Tampered)));
    }
    assert!(matches!(keyring.open_for_recovery(&[&stranger]), Err(KmsError::NotRecoveryKey)));

    let mut asked = keyring;
    asked.ask_to_join(member(9, &stranger));
    assert!(
        asked.open_as_member(&identities[0]).unwrap().close().unwrap().open_as_member(&stranger).is_err()
    );
}

#[test]
fn a_member_that_is_removed_opens_no_later_keyring_and_the_last_one_stays() {
    let (keyring, _, identities) = keyring_of(2);
    let mut open = keyring.open_as_member(&identities[0]).unwrap();
    open.remove_member("node-1").unwrap();
    assert!(matches!(open.remove_member("node-0"), Err(KmsError::LastMember(_))));
    assert!(open.close().unwrap().open_as_member(&identities[1]).is_err());
}

/// Nodes rotate at will, and copy any file that there ever was to one another. A node takes one that follows its own.
#[test]
fn however_files_are_copied_every_node_opens_what_any_encrypts_and_no_key_comes_back() {
    let (first, _, identities) = keyring_of(3);
    let mut rotations = 0;
    for seed in 0..12 {
        let (mut random, mut nodes, mut files) =
            (fastrand::Rng::with_seed(seed), vec![first.clone(); 3], Vec::new());
        let mut used = vec![vec![first.current.clone()]; 3];
        for _ in 0..60 {
            let node = random.usize(..3);
            if files.is_empty() || random.u8(..3) == 0 {
                let mut open = nodes[node].open_as_member(&identities[node]).unwrap();
                open.rotate(&[format!("node-{node}")]).unwrap();
                nodes[node] = open.close().unwrap();
                files.push(nodes[node].clone());
            } else {
                let file: &Keyring = &files[files.len() - 1 - random.usize(..files.len().min(4))];
                if file.follows(&nodes[node]) {
                    nodes[node] = file.clone();
                } else if random.bool() {
                    let [mut open, served] = [file, &nodes[node]]
                        .map(|keyring| keyring.open_as_member(&identities[node]).unwrap());
                    if open.reconcile(served).is_ok() {
                        let merged = open.close().unwrap();
                        assert!(merged.follows(&nodes[node]) && merged.follows(file), "seed {seed}");
                        nodes[node] = merged.clone();
                        files.push(merged);
                    }
                }
            }
            if used[node].last() != Some(&nodes[node].current) {
                assert!(!used[node].contains(&nodes[node].current), "seed {seed}");
                used[node].push(nodes[node].current.clone());
                rotations += 1;
            }
            for id in used.iter().flatten() {
                assert!(nodes.iter().all(|keyring| keyring.place_of(id).is_some()), "seed {seed}");
            }
        }
    }
    assert!(rotations > 5, "{rotations}");
}

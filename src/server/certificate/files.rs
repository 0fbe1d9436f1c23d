//! `--tls-dir`: a certificate that somebody else renews.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::leaf::{Leaf, Serving};

pub struct Files {
    dir: PathBuf,
    /// What the last reading gave, good or bad, so that each change is reported once.
    last: Option<Result<[Vec<u8>; 2], String>>,
}

impl Files {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            last: None,
        }
    }

    /// Serves the folder's pair if it has changed. A pair that is half written changes nothing.
    ///
    /// Contents are compared, because the kubelet swaps a link and leaves the files' own names be.
    pub async fn reload(&mut self, serving: &Serving) -> anyhow::Result<()> {
        let read = async { Ok([self.read("tls.crt").await?, self.read("tls.key").await?]) }.await;
        if self.last.as_ref() == Some(&read) {
            return Ok(());
        }
        let [chain, key] = self.last.insert(read).clone().map_err(anyhow::Error::msg)?;
        let leaf = Leaf::from_pem(&chain, &key)
            .with_context(|| format!("cannot use tls.crt and tls.key in {}", self.dir.display()))?;
        serving.replace(leaf);
        Ok(())
    }

    async fn read(&self, name: &str) -> Result<Vec<u8>, String> {
        let path = self.dir.join(name);
        let read = tokio::fs::read(&path).await;
        read.map_err(|error| format!("cannot read {}: {error}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_half_written_pair_leaves_the_old_one_serving() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name, text: String| fs::write(dir.path().join(name), text).unwrap();
        let [old, new] =
            [(); 2].map(|()| rcgen::generate_simple_self_signed(["a".into()]).unwrap());
        let (mut files, serving) = (Files::new(dir.path()), Serving::default());
        let served = || serving.current().unwrap().pair.cert[0].clone();

        let missing = files.reload(&serving).await.unwrap_err().to_string();
        assert!(missing.contains("tls.crt"), "{missing}");
        write("tls.crt", old.cert.pem());
        write("tls.key", old.signing_key.serialize_pem());
        files.reload(&serving).await.unwrap();

        write("tls.crt", new.cert.pem());
        assert!(files.reload(&serving).await.is_err());
        assert_eq!(served(), *old.cert.der());

        write("tls.key", new.signing_key.serialize_pem());
        files.reload(&serving).await.unwrap();
        assert_eq!(served(), *new.cert.der());
    }
}

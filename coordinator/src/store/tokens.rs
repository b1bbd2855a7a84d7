//! Tokens, by hash.

use regatta_shared::{digest::Digest, token::Role};

use super::{Columns as _, Store};
use crate::error::Result;

impl Store {
    pub(crate) async fn add_token(&self, hash: Digest, role: Role) -> Result<()> {
        self.sql("INSERT INTO tokens (hash, role, created_ms) VALUES ($1, $2, {now})")
            .bind(hash.to_string())
            .bind(role.as_str())
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub(crate) async fn role_of(&self, hash: Digest) -> Result<Option<Role>> {
        let query = self.sql("SELECT role FROM tokens WHERE hash = $1").bind(hash.to_string());
        query.fetch_optional(&self.pool).await?.map(|row| row.word("role")).transpose()
    }
}

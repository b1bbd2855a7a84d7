//! Finds the longest start that a prompt shares with an earlier one, from the ids of its blocks.

use std::collections::HashMap;

/// A tree in which each node is a block, and each path from the top is the start of a prompt. A
/// block that many prompts share is held once.
#[derive(Default)]
pub(super) struct BlockTree {
    children: HashMap<(Option<u32>, u64), u32>,
    nodes: Vec<Node>,
}

struct Node {
    parent: Option<u32>,
    /// The first request that sends this block.
    owner: Option<u32>,
}

impl BlockTree {
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Adds a prompt, and returns the node of its last block. Its first node stands for `scope`.
    pub(super) fn insert(&mut self, scope: u64, ids: &[u64]) -> u32 {
        let top = self.child(None, scope);
        ids.iter().fold(top, |parent, id| self.child(Some(parent), *id))
    }

    /// Notes that `request` sends the prompt that ends at `last`. Returns the earlier request that
    /// first sent the last block that the two share, and how many blocks are new.
    pub(super) fn send(&mut self, last: u32, request: u32) -> (Option<u32>, u32) {
        let mut node = &mut self.nodes[last as usize];
        let mut new_blocks = 0;
        while let Some(parent) = node.parent.filter(|_| node.owner.is_none()) {
            node.owner = Some(request);
            new_blocks += 1;
            node = &mut self.nodes[parent as usize];
        }
        (node.owner, new_blocks)
    }

    fn child(&mut self, parent: Option<u32>, id: u64) -> u32 {
        *self.children.entry((parent, id)).or_insert_with(|| {
            self.nodes.push(Node { parent, owner: None });
            self.nodes.len() as u32 - 1
        })
    }
}

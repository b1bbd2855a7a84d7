//! An ideal prefix cache: it starts empty, never forgets, and has no blocks.

use std::{collections::HashMap, hash::Hash};

/// A radix tree of sequences. What sequences share is held once, so a session takes room for its
/// length, and not for the square of its length.
pub(super) struct PrefixTree<T> {
    /// The root is first.
    nodes: Vec<Node<T>>,
}

struct Node<T> {
    items: Vec<T>,
    /// The position of each child, by its first item.
    children: HashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> PrefixTree<T> {
    pub(super) fn new() -> Self {
        Self { nodes: vec![Node { items: Vec::new(), children: HashMap::new() }] }
    }

    /// Adds a sequence, and returns the length of the longest start that an earlier one had too.
    pub(super) fn insert(&mut self, sequence: &[T]) -> usize {
        let mut node = 0;
        let mut shared = 0;
        while let Some(first) = sequence.get(shared) {
            let rest = &sequence[shared..];
            let Some(&child) = self.nodes[node].children.get(first) else {
                self.attach(node, Node { items: rest.to_vec(), children: HashMap::new() });
                break;
            };
            let alike = common_prefix(&self.nodes[child].items, rest);
            if alike < self.nodes[child].items.len() {
                self.split(child, alike);
            }
            node = child;
            shared += alike;
        }
        shared
    }

    /// Moves a node's items from `length` on, and its children, into a new child.
    fn split(&mut self, position: usize, length: usize) {
        let node = &mut self.nodes[position];
        let lower = Node {
            items: node.items.split_off(length),
            children: std::mem::take(&mut node.children),
        };
        node.items.shrink_to_fit();
        self.attach(position, lower);
    }

    fn attach(&mut self, parent: usize, child: Node<T>) {
        let position = self.nodes.len();
        self.nodes[parent].children.insert(child.items[0], position);
        self.nodes.push(child);
    }
}

pub(super) fn common_prefix<T: PartialEq>(one: &[T], other: &[T]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_agrees_with_comparing_every_pair_and_holds_each_start_once() {
        // Every sequence of up to 6 bits, in a scrambled order and with repeats.
        let sequences: Vec<Vec<u8>> = (0..400_u32)
            .map(|number| format!("{:b}", number * 37 % 127 + 1).bytes().skip(1).collect())
            .collect();
        let mut tree = PrefixTree::new();
        for (position, sequence) in sequences.iter().enumerate() {
            let earlier = sequences[..position].iter();
            let longest = earlier.map(|earlier| common_prefix(earlier, sequence)).max();
            assert_eq!(tree.insert(sequence), longest.unwrap_or(0));
        }
        assert_eq!(tree.nodes.iter().map(|node| node.items.len()).sum::<usize>(), 126);
    }
}

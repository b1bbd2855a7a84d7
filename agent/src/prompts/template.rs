//! Applies a model's chat template, and finds what the template leaves out.

use regatta_shared::spec::conversation::Role;

use crate::engines::{Chat, Dropped, image_tag, llama_cpp::Server};

type Change = fn(&mut Chat);

/// The server that renders has no projector, so each image becomes a tag after its message's text.
pub(super) async fn apply_template(
    server: &Server,
    thinking: Option<bool>,
    chat: &Chat,
) -> anyhow::Result<String> {
    let mut chat = chat.clone();
    let mut tags = (0..).map(image_tag);
    for message in &mut chat.messages {
        message.content.extend(tags.by_ref().take(message.images.len()));
        message.images.clear();
    }
    server.apply_template(&chat, thinking).await
}

/// Finds what a template leaves out. Each part is tried once, on the first prompt that has it.
#[derive(Default)]
pub(super) struct TemplateCheck {
    tried: Dropped,
}

impl TemplateCheck {
    /// A part is left out if changing it does not change `text`, the rendered chat.
    pub(super) async fn check(
        &mut self,
        server: &Server,
        thinking: Option<bool>,
        chat: &Chat,
        text: &str,
    ) -> Dropped {
        let changes: [(&mut bool, Change); 3] = [
            (&mut self.tried.tools, |chat| chat.tools = Default::default()),
            (&mut self.tried.tool_calls, |chat| {
                let calls = chat.messages.iter_mut().flat_map(|message| &mut message.tool_calls);
                calls.for_each(|call| call.arguments = r#"{"changed":"yes"}"#.to_owned());
            }),
            (&mut self.tried.tool_results, |chat| {
                let results = chat.messages.iter_mut().filter(|message| message.role == Role::Tool);
                results.for_each(|result| result.content.insert_str(0, "changed"));
            }),
        ];
        let mut dropped = [false; 3];
        for ((is_tried, change), is_dropped) in changes.into_iter().zip(&mut dropped) {
            if *is_tried {
                continue;
            }
            let mut changed = chat.clone();
            change(&mut changed);
            *is_tried = changed != *chat;
            // A template that refuses the change has looked at the part.
            *is_dropped = *is_tried
                && apply_template(server, thinking, &changed)
                    .await
                    .is_ok_and(|other| other == text);
        }
        let [tools, tool_calls, tool_results] = dropped;
        Dropped { tools, tool_calls, tool_results }
    }
}

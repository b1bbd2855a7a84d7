//! The prompt of one request, and its spelling in OpenAI's API and in Ollama's.

use std::sync::Arc;

use regatta_load::decode::Protocol;
use regatta_shared::spec::conversation::{Role, ToolCall};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Prompt {
    /// Text to which the agent adds no template.
    Text(String),
    /// Such text with an [`image_tag`] for each image, which only Ollama takes.
    TextWithImages {
        text: String,
        images: Vec<String>,
    },
    Chat(Chat),
    Embed {
        inputs: Vec<String>,
    },
    Rerank {
        query: String,
        documents: Vec<String>,
    },
}

/// Messages, to which a chat template is still to be applied.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Chat {
    /// The tools' definitions, in OpenAI's form.
    pub(crate) tools: Arc<[Value]>,
    pub(crate) messages: Vec<ChatMessage>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChatMessage {
    pub(crate) role: Role,
    pub(crate) content: String,
    /// Each image is a `data:` URL.
    pub(crate) images: Vec<String>,
    pub(crate) reasoning: Option<String>,
    pub(crate) tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    pub(crate) call_id: Option<String>,
}

impl Prompt {
    /// All the text that a model reads of this prompt, in the order that it reads it.
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) | Self::TextWithImages { text, .. } => text.clone(),
            Self::Chat(chat) => chat.text(),
            Self::Embed { inputs } => inputs.join("\n"),
            Self::Rerank { query, documents } => format!("{query}\n{}", documents.join("\n")),
        }
    }

    /// The number of texts that the reply must embed or rank.
    pub(crate) fn items(&self) -> Option<u32> {
        match self {
            Self::Text(_) | Self::TextWithImages { .. } | Self::Chat(_) => None,
            Self::Embed { inputs: texts } | Self::Rerank { documents: texts, .. } => {
                Some(texts.len() as u32)
            }
        }
    }
}

impl Chat {
    pub(crate) fn of_user(content: impl Into<String>) -> Self {
        Self { messages: vec![ChatMessage::new(Role::User, content)], ..Self::default() }
    }

    /// The text, if the chat is one user message and nothing else.
    pub(crate) fn as_user_text(&self) -> Option<&str> {
        let [message] = &self.messages[..] else { return None };
        let is_plain = self.tools.is_empty() && message.images.is_empty();
        (is_plain && message.role == Role::User).then_some(&message.content)
    }

    /// Puts a marker at the start of the first message. Many templates print the tools before that
    /// message, so the first tool's description gets the marker too.
    pub(crate) fn open_with(&mut self, marker: &str) {
        if marker.is_empty() {
            return;
        }
        if let Some(first) = self.messages.first_mut() {
            first.content.insert_str(0, marker);
        }
        if let Some(tool) = Arc::make_mut(&mut self.tools).first_mut()
            && let Some(function) = tool.get_mut("function").and_then(Value::as_object_mut)
        {
            let description = function.get("description").and_then(Value::as_str);
            let marked = format!("{marker}{}", description.unwrap_or_default());
            function.insert("description".to_owned(), marked.into());
        }
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &String> {
        self.messages.iter().flat_map(|message| &message.images)
    }

    /// Most templates print the tools before the messages.
    pub(crate) fn text(&self) -> String {
        let mut lines: Vec<_> = self.tools.iter().map(Value::to_string).collect();
        for message in &self.messages {
            lines.push(message.content.clone());
            let calls = message.tool_calls.iter();
            lines.extend(calls.map(|call| format!("{} {}", call.name, call.arguments)));
        }
        lines.join("\n")
    }

    /// Sets `tools` and `messages` in a request's body.
    pub(crate) fn add_to(&self, body: &mut Value, protocol: Protocol) {
        if !self.tools.is_empty() {
            body["tools"] = self.tools.to_vec().into();
        }
        let spell = if protocol == Protocol::Ollama {
            ChatMessage::to_ollama
        } else {
            ChatMessage::to_openai
        };
        body["messages"] = self.messages.iter().map(spell).collect();
    }
}

impl ChatMessage {
    pub(crate) fn new(role: Role, content: impl Into<String>) -> Self {
        Self {
            role,
            content: content.into(),
            images: Vec::new(),
            reasoning: None,
            tool_calls: Vec::new(),
            call_id: None,
        }
    }

    fn to_openai(&self) -> Value {
        let mut message = json!({"role": self.role, "content": self.content});
        if !self.images.is_empty() {
            // The text comes first, so that its marker keeps the images out of a prefix cache too.
            let text = json!({"type": "text", "text": self.content});
            let images = self
                .images
                .iter()
                .map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
            message["content"] = [text].into_iter().chain(images).collect();
        }
        self.add_rest(message, "reasoning_content", |arguments| arguments.into())
    }

    fn to_ollama(&self) -> Value {
        let mut message = json!({"role": self.role, "content": self.content});
        if !self.images.is_empty() {
            message["images"] = ollama_images(&self.images);
        }
        // Ollama refuses arguments that are not an object.
        self.add_rest(message, "thinking", |arguments| {
            let parsed = serde_json::from_str(arguments).ok().filter(Value::is_object);
            parsed.unwrap_or_else(|| json!({"arguments": arguments}))
        })
    }

    fn add_rest(&self, mut message: Value, reasoning: &str, arguments: fn(&str) -> Value) -> Value {
        if let Some(text) = &self.reasoning {
            message[reasoning] = text.as_str().into();
        }
        if !self.tool_calls.is_empty() {
            let spell = |call: &ToolCall| {
                let function = json!({"name": call.name, "arguments": arguments(&call.arguments)});
                json!({"id": call.id, "type": "function", "function": function})
            };
            message["tool_calls"] = self.tool_calls.iter().map(spell).collect();
        }
        if let Some(id) = &self.call_id {
            message["tool_call_id"] = id.as_str().into();
        }
        message
    }
}

/// Marks the place of a raw prompt's `index`th image.
pub(crate) fn image_tag(index: usize) -> String {
    format!("[img-{index}]")
}

/// Ollama wants only the data of each `data:` URL.
pub(super) fn ollama_images(urls: &[String]) -> Value {
    urls.iter().filter_map(|url| Some(url.split_once(',')?.1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_and_tool_calls_are_spelled_as_each_api_wants_them() {
        let call = ToolCall { id: "c".into(), name: "read".into(), arguments: "{\"n\":1}".into() };
        let message = ChatMessage {
            images: vec!["data:image/png;base64,AAAA".into()],
            tool_calls: vec![call],
            ..ChatMessage::new(Role::User, "Look")
        };
        let openai = message.to_openai();
        assert_eq!(openai["content"][0]["text"], "Look");
        assert_eq!(openai["content"][1]["image_url"]["url"], "data:image/png;base64,AAAA");
        assert_eq!(openai["tool_calls"][0]["function"]["arguments"], "{\"n\":1}");
        let ollama = message.to_ollama();
        assert_eq!((&ollama["content"], &ollama["images"]), (&json!("Look"), &json!(["AAAA"])));
        assert_eq!(ollama["tool_calls"][0]["function"]["arguments"], json!({"n": 1}));
    }
}

// A stand-in for llama-server, which the tests of bisection build from a repository of their own.
// It takes each word for a token, and streams a token every TOKEN_US microseconds.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pace.h"

static char request[1 << 16];

static long number_after(const char *label) {
    const char *found = strcasestr(request, label);
    return found ? atol(found + strlen(label)) : 0;
}

// Returns the request's body, or null if the client has gone.
static const char *read_request(int client) {
    for (size_t length = 0;;) {
        ssize_t count = read(client, request + length, sizeof request - 1 - length);
        if (count <= 0) return nullptr;
        request[length += count] = 0;
        const char *body = strstr(request, "\r\n\r\n");
        if (body && (long)strlen(body + 4) >= number_after("content-length:")) return body + 4;
    }
}

static void stream(int client) {
    long tokens = number_after("\"max_tokens\":");
    for (long sent = 0; sent < tokens; sent++) {
        usleep(TOKEN_US);
        dprintf(client, "data: {\"choices\":[{\"text\":\" a\"}]}\n\n");
    }
    dprintf(client,
            "data: {\"choices\":[{\"text\":\"\",\"finish_reason\":\"length\"}],"
            "\"usage\":{\"completion_tokens\":%ld}}\n\ndata: [DONE]\n\n",
            tokens);
}

static void answer(int client, const char *body) {
    bool streams = strstr(request, " /v1/completions ");
    dprintf(client, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: %s\r\n\r\n",
            streams ? "text/event-stream" : "application/json");
    if (streams) {
        stream(client);
    } else if (strstr(request, " /tokenize ")) {
        dprintf(client, "{\"tokens\":[1");
        for (; *body; body++)
            if (*body == ' ') dprintf(client, ",1");
        dprintf(client, "]}");
    } else if (strstr(request, " /apply-template ")) {
        const char *text = strstr(body, "\"content\":\"") + strlen("\"content\":\"");
        dprintf(client, "{\"prompt\":\"%.*s\"}", (int)strcspn(text, "\""), text);
    } else {
        dprintf(client, "{}");
    }
}

int main(int count, char **arguments) {
    int port = 0;
    for (int position = 1; position + 1 < count; position++)
        if (!strcmp(arguments[position], "--port")) port = atoi(arguments[position + 1]);
    if (!port) return puts("version: 0 (paced)") < 0;

    signal(SIGPIPE, SIG_IGN);
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int on = 1, listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(listener, (sockaddr *)&address, sizeof address) || listen(listener, 16)) return 1;
    for (int client; (client = accept(listener, nullptr, nullptr)) >= 0; close(client))
        if (const char *body = read_request(client)) answer(client, body);
}

/* Answers the prompt that is its argument, always taking the likeliest token. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "chat.h"

enum { CAPACITY = DECODE_ARG0_DIM3, CHUNK = PREFILL_ARG1_DIM0, MOST_TOKENS = 1 << 16, TURN_START = 1, TURN_END = 2 };

static _Alignas(64) char arena[CHAT_ARENA_BYTES];
static _Alignas(64) float cache[DECODE_ARG0_ELEMENTS];
/* Each starts with its length. */
static const unsigned char *vocabulary[MOST_TOKENS];
static int32_t vocabulary_size, tokens[CAPACITY], length;

static void fail(const char *why) {
    fprintf(stderr, "chat: %s\n", why);
    exit(1);
}

static const unsigned char *map(const char *path, size_t *bytes) {
    struct stat status;
    int file = open(path, O_RDONLY);
    void *start = file < 0 || fstat(file, &status) ? MAP_FAILED : mmap(0, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (start == MAP_FAILED) perror(path), exit(1);
    *bytes = status.st_size;
    return start;
}

static int32_t token_of(const char *text, size_t bytes) {
    for (int32_t token = 0; token < vocabulary_size; token++)
        if (vocabulary[token][0] == bytes && !memcmp(vocabulary[token] + 1, text, bytes)) return token;
    return MOST_TOKENS;
}

static void append(int32_t token) {
    if (token == MOST_TOKENS) fail("the prompt has a byte that the model does not know");
    if (length == CAPACITY - CHUNK) fail("the prompt is too long");
    tokens[length++] = token;
}

/* Byte-pair encoding: of all neighbours that make a token, those with the lowest number join first. */
static void append_word(const char *word, size_t bytes) {
    int32_t first = length;
    for (size_t i = 0; i < bytes; i++) append(token_of(word + i, 1));
    for (;;) {
        int32_t best = MOST_TOKENS, place = 0;
        const char *text = word;
        for (int32_t i = first; i + 1 < length; text += vocabulary[tokens[i++]][0]) {
            int32_t joined = token_of(text, vocabulary[tokens[i]][0] + vocabulary[tokens[i + 1]][0]);
            if (joined < best) best = joined, place = i;
        }
        if (best == MOST_TOKENS) return;
        tokens[place] = best;
        memmove(tokens + place + 1, tokens + place + 2, (--length - place - 1) * sizeof *tokens);
    }
}

static int kind_of(unsigned char byte) { return isalpha(byte) || byte > 127 ? 'a' : isdigit(byte) ? '0' : isspace(byte) ? ' ' : '.'; }

/* A word is a digit, or a run of one kind after at most one space. That is close to the model's own rule. */
static void append_text(const char *text) {
    while (*text) {
        const char *start = text + (text[0] == ' ' && text[1] && strchr("a.", kind_of(text[1]))), *end = start + 1;
        while (*end && kind_of(*start) != '0' && kind_of(*end) == kind_of(*start)) end++;
        append_word(text, end - text);
        text = end;
    }
}

int main(int count, char **arguments) {
    size_t bytes;
    if (count != 2) fail("give one prompt");
    if (!chat_cpu_supported()) fail("this CPU cannot run the model");
    const unsigned char *weights = map("chat.weights", &bytes);
    if (chat_set_weights(weights, bytes) != HLOLIFT_OK) fail("chat.weights is not this program's");
    const unsigned char *token = map("chat.tokens", &bytes), *end = token + bytes;
    for (; token < end && token + *token < end && vocabulary_size < MOST_TOKENS; token += 1 + *token)
        vocabulary[vocabulary_size++] = token;

    append(TURN_START), append_text("user\n"), append_text(arguments[1]), append(TURN_END), append_text("\n");
    append(TURN_START), append_text("assistant\n");

    /* The last chunk is padded. Each token overwrites that padding in the cache before it can see it. */
    hlolift_context *threads = hlolift_context_new(0);
    int32_t next = TURN_END, one = 1;
    for (int32_t start = 0; start < length; start += CHUNK) {
        int32_t real = length - start < CHUNK ? length - start : CHUNK;
        if (prefill_call(cache, tokens + start, &start, &real, &next, cache, arena, threads)) fail("the model has failed");
    }
    for (; next != TURN_END && next < vocabulary_size && length < CAPACITY; length++) {
        fwrite(vocabulary[next] + 1, 1, vocabulary[next][0], stdout);
        fflush(stdout);
        tokens[length] = next;
        if (decode_call(cache, tokens + length, &length, &one, &next, cache, arena, threads)) fail("the model has failed");
    }
    putchar('\n');
    hlolift_context_free(threads);
    return 0;
}

#include "server/guard.h"

#include "text/slice.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

/* Takes the first item off `*list`, which becomes NULL after the last. */
static sl_string take_item(const char **list) {
    sl_string item = {*list, strcspn(*list, ",")};
    *list = item.data[item.size] ? item.data + item.size + 1 : NULL;
    return item;
}

static bool same_name(sl_string a, sl_string b) {
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static bool is_listed(const char *list, sl_string name) {
    while (list)
        if (same_name(take_item(&list), name)) return true;
    return false;
}

static bool is_word(sl_string text) {
    for (size_t i = 0; i < text.size; i++)
        if (!isgraph((unsigned char)text.data[i])) return false;
    return text.size > 0;
}

static bool is_origin(sl_string text) {
    sl_string site = sl_after_first(text, "://");
    return sl_strings_equal(text, sl_string_of("*")) ||
           (is_word(site) && site.size < text.size && !sl_contains(site, "/") &&
            !sl_contains(site, "*"));
}

sluice_status sl_guard_check(const sl_guard *guard, sluice_error *error) {
    for (const char *list = guard->keys; list;)
        if (!is_word(take_item(&list)))
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "an API key is empty, or has spaces or characters outside ASCII");
    for (const char *list = guard->origins; list;) {
        sl_string origin = take_item(&list);
        if (!is_origin(origin))
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "'%.*s' is no origin; give one such as http://localhost:3000, or *",
                           SL_QUOTED(origin));
    }
    for (const char *list = guard->hosts; list;) {
        sl_string host = take_item(&list);
        if (!is_word(host) || sl_contains(host, ":") || sl_contains(host, "*"))
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "'%.*s' is no host name; give one such as llm.example.org",
                           SL_QUOTED(host));
    }
    return SLUICE_OK;
}

static bool is_key(sl_string key, sl_string given) {
    volatile size_t difference =
        key.size ^ given.size; /* so that no compiler ends the loop early */
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

static sl_string bearer_token(const char *authorization) {
    static const char scheme[] = "Bearer ";
    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return sl_string_of("");
    const char *token = authorization + strlen(scheme);
    return sl_string_of(token + strspn(token, " "));
}

bool sl_guard_knows_key(const sl_guard *guard, const char *authorization, const char *x_api_key) {
    bool known = !guard->keys;
    for (const char *list = guard->keys; list;) {
        sl_string key = take_item(&list);
        known |= is_key(key, bearer_token(authorization));
        known |= is_key(key, sl_string_of(x_api_key ? x_api_key : ""));
    }
    return known;
}

static bool is_address(int family, sl_string name) {
    char text[INET6_ADDRSTRLEN];
    struct in6_addr address;
    return snprintf(text, sizeof text, "%.*s", SL_QUOTED(name)) < (int)sizeof text &&
           inet_pton(family, text, &address) == 1;
}

bool sl_guard_knows_host(const sl_guard *guard, const char *host) {
    if (!host) return true; /* every browser sends it */
    if (*host == '[') return is_address(AF_INET6, sl_before_first(sl_string_of(host + 1), "]"));
    sl_string name = sl_before_first(sl_string_of(host), ":");
    return is_address(AF_INET, name) || is_listed("localhost", name) ||
           is_listed(guard->hosts, name);
}

sl_origin sl_guard_judge_origin(const sl_guard *guard, const char *origin, const char *host) {
    if (!origin) return SL_ORIGIN_OWN;
    sl_string page = sl_string_of(origin);
    /* The scheme is left out, since a proxy in front may have ended TLS. */
    if (host && sl_contains(page, "://") &&
        same_name(sl_after_first(page, "://"), sl_string_of(host)))
        return SL_ORIGIN_OWN;
    if (is_listed(guard->origins, sl_string_of("*"))) return SL_ORIGIN_ANY;
    return is_listed(guard->origins, page) ? SL_ORIGIN_LISTED : SL_ORIGIN_FOREIGN;
}

#include "cli/hub_http.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/sizes.h"
#include "cli/hub_cache.h"
#include "cli/hub_progress.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define ID_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-"

enum {
    CONNECT_SECONDS = 10,
    STALL_SECONDS = 30,
    MAX_REDIRECTS = 10,
    MAX_LISTING_BYTES = 32 << 20,
    MAX_TOKEN_BYTES = 4096,
    RECEIVE_BUFFER_BYTES = 512 << 10,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404
};

struct sl_hub_client {
    CURL *curl;
    const char *repo;
    const volatile sig_atomic_t *cancel;
    char endpoint[PATH_MAX], token[MAX_TOKEN_BYTES], reason[CURL_ERROR_SIZE];
};

static sluice_status read_token(sl_hub_client *client, const char *home, sluice_error *error) {
    const char *token = sl_hub_setting("HF_TOKEN"), *file = sl_hub_setting("HF_TOKEN_PATH");
    if (token) { /* a line break in it would start another header */
        (void)snprintf(client->token, sizeof client->token, "%.*s", (int)strcspn(token, "\r\n"),
                       token);
        return SLUICE_OK;
    }
    char path[PATH_MAX];
    SL_TRY(sl_hub_path(path, error, "%s/token", home));
    if (file || *home) sl_hub_read_word(file ? file : path, client->token, sizeof client->token);
    return SLUICE_OK;
}

static sluice_status configure(sl_hub_client *client, const char *home, sluice_error *error) {
    const char *endpoint = sl_hub_setting("HF_ENDPOINT");
    if (!endpoint) endpoint = DEFAULT_ENDPOINT;
    int size = (int)strlen(endpoint);
    while (size > 0 && endpoint[size - 1] == '/') size--;
    SL_TRY(sl_hub_path(client->endpoint, error, "%.*s", size, endpoint));
    SL_TRY(read_token(client, home, error));
    client->curl = curl_easy_init();
    return client->curl ? SLUICE_OK : sl_fail(error, SLUICE_ERR_IO, "libcurl did not start");
}

sluice_status sl_hub_client_open(const char *repo, const char *home,
                                 const volatile sig_atomic_t *cancel, sl_hub_client **out,
                                 sluice_error *error) {
    sl_hub_client *client = *out = calloc(1, sizeof *client);
    if (!client) return sl_out_of_memory(error);
    client->repo = repo;
    client->cancel = cancel;
    sluice_status status = configure(client, home, error);
    if (status == SLUICE_OK) return SLUICE_OK;
    sl_hub_client_close(client);
    *out = NULL;
    return status;
}

void sl_hub_client_close(sl_hub_client *client) {
    if (!client) return;
    curl_easy_cleanup(client->curl);
    free(client);
}

static int is_cancelled(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    return *((const sl_hub_client *)context)->cancel != 0;
}

/* A request that starts with TLS stays with it when it is redirected. */
static void limit_protocols(CURL *curl, bool secure) {
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, secure ? "https" : "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                     (long)(CURLPROTO_HTTPS | (secure ? 0 : CURLPROTO_HTTP)));
#endif
}

static void start_request(sl_hub_client *client, const char *url) {
    CURL *curl = client->curl;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "sluice");
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->reason);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    limit_protocols(curl, strncasecmp(url, "https:", strlen("https:")) == 0);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* do not wait for a name lookup that hangs */
#endif
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, is_cancelled);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, client);
    if (!*client->token) return;
    /* libcurl leaves credentials out when it is redirected to another host. */
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, client->token);
}

static void append_escaped_path(sl_hub_client *client, sl_buffer *url, const char *path) {
    for (size_t size; *path; path += size + (path[size] == '/')) {
        size = strcspn(path, "/");
        char *part = curl_easy_escape(client->curl, path, (int)size);
        url->failed |= !part;
        sl_buffer_append_text(url, "/");
        sl_buffer_append_text(url, part ? part : "");
        curl_free(part);
    }
}

static sluice_status start_file_request(sl_hub_client *client, const sl_hub_file *file,
                                        sluice_error *error) {
    char path[PATH_MAX];
    SL_TRY(sl_hub_path(path, error, "%s/resolve/%s/%s", client->repo, file->commit, file->name));
    sl_buffer url = {0};
    sl_buffer_append_text(&url, client->endpoint);
    append_escaped_path(client, &url, path);
    sluice_status status = url.failed ? sl_out_of_memory(error) : SLUICE_OK;
    if (status == SLUICE_OK) start_request(client, url.data);
    sl_buffer_free(&url);
    return status;
}

static const char *advice_for(long http_status) {
    switch (http_status) {
    case HTTP_UNAUTHORIZED:
    case HTTP_NOT_FOUND:
        return "; check the name, or set HF_TOKEN if it is private";
    case HTTP_FORBIDDEN:
        return "; access is refused, and a gated model needs HF_TOKEN";
    default:
        return "";
    }
}

/* `name` is the file that was asked for, or NULL for the listing. */
static sluice_status explain(const sl_hub_client *client, CURLcode code, const char *name,
                             sluice_error *error) {
    if (code == CURLE_OK) return SLUICE_OK;
    if (*client->cancel) return sl_fail(error, SLUICE_ERR_CANCELLED, "the download was cancelled");
    const char *slash = name ? "/" : "";
    if (!name) name = "";
    if (code != CURLE_HTTP_RETURNED_ERROR)
        return sl_fail(error, SLUICE_ERR_IO, "%s%s%s: cannot download it: %s", client->repo, slash,
                       name, *client->reason ? client->reason : curl_easy_strerror(code));
    long http_status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &http_status);
    return sl_fail(error, SLUICE_ERR_IO, "%s%s%s: the hub answered HTTP %ld%s", client->repo, slash,
                   name, http_status, advice_for(http_status));
}

/* Copies a commit or an etag, unless it is unfit to be a file name. */
static bool copy_id(char id[SL_HUB_ID_BYTES], const char *text, size_t size) {
    if (size == 0 || size >= SL_HUB_ID_BYTES) return false;
    memcpy(id, text, size);
    id[size] = '\0';
    if (strspn(id, ID_CHARACTERS) != size) id[0] = '\0';
    return id[0] != '\0';
}

static size_t collect(char *bytes, size_t one, size_t size, void *context) {
    sl_buffer *body = context;
    sl_buffer_append(body, bytes, one * size);
    return body->failed || body->size > MAX_LISTING_BYTES ? 0 : size;
}

static sluice_status parse_listing(const sl_hub_client *client, const sl_buffer *body,
                                   char commit[SL_HUB_ID_BYTES], json_t *listing,
                                   sluice_error *error) {
    json_t *answer = json_loadb(body->data, body->size, 0, NULL);
    const json_t *sha = json_object_get(answer, "sha"),
                 *files = json_object_get(answer, "siblings");
    bool ok =
        json_is_array(files) && copy_id(commit, json_string_value(sha), json_string_length(sha));
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        json_t *size = json_object_get(file, "size");
        ok = json_object_set(listing, json_string_value(json_object_get(file, "rfilename")),
                             size ? size : json_null()) == 0;
    }
    json_decref(answer);
    if (ok) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "%s: the hub's answer is not a list of files",
                   client->repo);
}

sluice_status sl_hub_list(sl_hub_client *client, char commit[SL_HUB_ID_BYTES], json_t *listing,
                          sluice_error *error) {
    char url[PATH_MAX];
    SL_TRY(sl_hub_path(url, error, "%s/api/models/%s/revision/main?blobs=true", client->endpoint,
                       client->repo));
    sl_buffer body = {0};
    start_request(client, url);
    curl_easy_setopt(client->curl, CURLOPT_TIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, &body);
    CURLcode code = curl_easy_perform(client->curl);
    sluice_status status =
        body.size > MAX_LISTING_BYTES
            ? sl_fail(error, SLUICE_ERR_IO, "%s: the list of files is over %d bytes", client->repo,
                      MAX_LISTING_BYTES)
            : explain(client, code, NULL, error);
    if (status == SLUICE_OK) status = parse_listing(client, &body, commit, listing, error);
    sl_buffer_free(&body);
    return status;
}

/* The hub describes a large file in the X-Linked headers of its redirect to storage. Without
 * them, the last response's ETag and Content-Length count. */
typedef struct {
    sl_hub_file *file;
    bool linked_etag, linked_size;
} description;

/* Copies the value of the header `name`, if that is what `line` holds. */
static bool read_header(const char *line, size_t size, const char *name,
                        char value[SL_HUB_ID_BYTES]) {
    size_t start = strlen(name);
    if (size < start || strncasecmp(line, name, start) != 0) return false;
    const char *quote = memchr(line, '"', size); /* an etag is "ID", or W/"ID" */
    if (quote) start = (size_t)(quote - line) + 1;
    while (start < size && line[start] == ' ') start++;
    while (size > start && strchr("\" \r\n", line[size - 1])) size--;
    return copy_id(value, line + start, size - start);
}

static size_t note_header(char *line, size_t one, size_t size, void *context) {
    description *seen = context;
    char bytes[SL_HUB_ID_BYTES];
    seen->linked_etag |= read_header(line, one * size, "x-linked-etag:", seen->file->etag);
    if (!seen->linked_etag) read_header(line, size, "etag:", seen->file->etag);
    if (read_header(line, size, "x-linked-size:", bytes)) {
        seen->file->size = strtoll(bytes, NULL, 10);
        seen->linked_size = true;
    }
    return seen->linked_etag && seen->linked_size ? 0 : size; /* no need to ask the storage */
}

sluice_status sl_hub_describe(sl_hub_client *client, sl_hub_file *file, sluice_error *error) {
    description seen = {.file = file};
    SL_TRY(start_file_request(client, file, error));
    curl_easy_setopt(client->curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(client->curl, CURLOPT_HEADERFUNCTION, note_header);
    curl_easy_setopt(client->curl, CURLOPT_HEADERDATA, &seen);
    CURLcode code = curl_easy_perform(client->curl);
    if (!seen.linked_etag || !seen.linked_size) SL_TRY(explain(client, code, file->name, error));
    if (!seen.linked_size) {
        curl_off_t length = -1;
        curl_easy_getinfo(client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
        file->size = length;
    }
    if (*file->etag && file->size >= 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "%s/%s: the hub gave no usable etag or size", client->repo,
                   file->name);
}

typedef struct {
    int fd;
    sl_hub_progress progress; /* also keeps the count of bytes */
    int write_errno;
    bool too_long;
} transfer;

static size_t store(char *bytes, size_t one, size_t size, void *context) {
    transfer *t = context;
    t->too_long = (int64_t)(one * size) > t->progress.total - t->progress.done;
    if (t->too_long) return 0;
    for (size_t stored = 0; stored < size;) {
        ssize_t written = pwrite(t->fd, bytes + stored, size - stored, t->progress.done);
        if (written < 0) {
            t->write_errno = errno;
            return 0;
        }
        stored += (size_t)written;
        sl_hub_progress_update(&t->progress, t->progress.done + written);
    }
    return size;
}

static CURLcode receive_from(sl_hub_client *client, transfer *t, int64_t offset) {
    t->progress.done = offset;
    curl_easy_setopt(client->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)offset);
    return curl_easy_perform(client->curl);
}

/* When the connection breaks, asks again for as long as each attempt gets further. */
static CURLcode receive(sl_hub_client *client, transfer *t) {
    curl_easy_setopt(client->curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_BYTES);
    curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, store);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, t);
    while (t->progress.done < t->progress.total) {
        int64_t before = t->progress.done;
        CURLcode code = receive_from(client, t, before);
        if (code == CURLE_RANGE_ERROR) code = receive_from(client, t, 0); /* it cannot resume */
        if (code == CURLE_OK || code == CURLE_WRITE_ERROR || *client->cancel ||
            t->progress.done <= before)
            return code;
    }
    return CURLE_OK;
}

static sluice_status check_space(int fd, int64_t needed, const char *path, sluice_error *error) {
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0) return SLUICE_OK; /* it cannot tell */
    double available = (double)disk.f_bavail * (double)disk.f_frsize;
    if ((double)needed <= available) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_IO, "%s: needs %.1f GiB more, and the disk has %.1f GiB free",
                   path, (double)needed / SL_GIB, available / SL_GIB);
}

static sluice_status fill(sl_hub_client *client, const sl_hub_file *file, int fd, const char *path,
                          sluice_error *error) {
    int64_t present = lseek(fd, 0, SEEK_END);
    if (present < 0 || present > file->size) {
        if (ftruncate(fd, 0) != 0) return sl_hub_fail_at(path, error);
        present = 0;
    }
    SL_TRY(check_space(fd, file->size - present, path, error));
    SL_TRY(start_file_request(client, file, error));
    transfer t = {.fd = fd, .progress = sl_hub_progress_start(file->name, present, file->size)};
    CURLcode code = receive(client, &t);
    sl_hub_progress_end(&t.progress);

    errno = t.write_errno;
    if (t.write_errno) return sl_hub_fail_at(path, error);
    if (!t.too_long) SL_TRY(explain(client, code, file->name, error));
    if (!t.too_long && t.progress.done == file->size)
        return fsync(fd) == 0 ? SLUICE_OK : sl_hub_fail_at(path, error);
    unlink(path); /* a whole answer of the wrong size is some other file */
    return sl_fail(error, SLUICE_ERR_IO, "%s/%s: the hub promised %" PRId64 " bytes and sent %s",
                   client->repo, file->name, file->size, t.too_long ? "more" : "fewer");
}

sluice_status sl_hub_download(sl_hub_client *client, const sl_hub_file *file, const char *path,
                              sluice_error *error) {
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (fd < 0) return sl_hub_fail_at(path, error);
    sluice_status status = fill(client, file, fd, path, error);
    close(fd);
    return status;
}

#include "backend/cpu/host.h"

#include "base/sizes.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE_BYTES = 1024, KIB = 1024 };

/* How the two versions of control groups name their files. */
typedef struct {
    bool unified; /* one hierarchy for all controllers */
    const char *limit, *usage, *file_pages[2], *quota;
} cgroup_version;

static const cgroup_version versions[] = {
    {.limit = "memory.limit_in_bytes",
     .usage = "memory.usage_in_bytes",
     .file_pages = {"total_active_file ", "total_inactive_file "},
     .quota = "cpu.cfs_quota_us"},
    {.unified = true,
     .limit = "memory.max",
     .usage = "memory.current",
     .file_pages = {"active_file ", "inactive_file "},
     .quota = "cpu.max"},
};

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    return size < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The rest of the first line that begins with `key`, or "". */
static const char *read_text(const char *folder, const char *name, const char *key,
                             char line[LINE_BYTES]) {
    FILE *file = open_in(folder, name);
    if (!file) return "";
    bool found = false;
    while (!found && fgets(line, LINE_BYTES, file)) found = !strncmp(line, key, strlen(key));
    (void)fclose(file);
    if (!found) return "";
    line[strcspn(line, "\n")] = '\0';
    return line + strlen(key);
}

/* `otherwise` stands for a missing number, and for "max" and -1, which mean no limit. */
static double read_number(const char *folder, const char *name, const char *key, double otherwise) {
    char line[LINE_BYTES], *end;
    const char *text = read_text(folder, name, key, line);
    double number = strtod(text, &end);
    return end > text && number >= 0 ? number : otherwise;
}

/* A walk from the process's control group up to the top, since each level can set a limit. */
typedef struct {
    char folder[PATH_MAX];
    size_t top; /* how much of `folder` names the hierarchy */
} cgroup;

static bool lists(char *names, const char *name) {
    while (names)
        if (!strcmp(strsep(&names, ","), name)) return true;
    return false;
}

/* The lines of /proc/self/cgroup read "id:controller,controller:/path". */
static bool enter_cgroup(cgroup *group, const char *root, const cgroup_version *version,
                         const char *controller) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file) return false;
    if (version->unified) controller = "";
    bool found = false;
    for (char line[LINE_BYTES]; !found && fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        (void)strsep(&path, ":");
        if (!lists(strsep(&path, ":"), controller) || !path) continue;
        int size =
            snprintf(group->folder, PATH_MAX, "%s/sys/fs/cgroup/%s%s", root, controller, path);
        group->top = size - strlen(path);
        found = size < PATH_MAX;
    }
    (void)fclose(file);
    return found;
}

static bool enter_parent(cgroup *group) {
    char *slash = strrchr(group->folder + group->top, '/');
    if (slash) *slash = '\0';
    return slash != NULL;
}

static void limit_memory(const char *root, const cgroup_version *version, sl_device_info *info) {
    cgroup group;
    for (bool in = enter_cgroup(&group, root, version, "memory"); in; in = enter_parent(&group)) {
        double limit = read_number(group.folder, version->limit, "", INFINITY);
        double used = read_number(group.folder, version->usage, "", 0);
        for (size_t i = 0; i < SL_COUNT(version->file_pages); i++)
            used -= read_number(group.folder, "memory.stat", version->file_pages[i], 0);
        info->total_bytes = (size_t)fmin((double)info->total_bytes, limit);
        info->free_bytes = (size_t)fmin((double)info->free_bytes, fdim(limit, fmax(used, 0)));
    }
}

void sl_host_info(const char *root, sl_device_info *info) {
    char line[LINE_BYTES];
    const char *name = read_text(root, "proc/cpuinfo", "model name\t: ", line);
    (void)snprintf(info->name, sizeof info->name, "%s", *name ? name : "CPU");
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / KIB;
    double total = read_number(root, "proc/meminfo", "MemTotal:", installed);
    info->total_bytes = (size_t)total * KIB;
    info->free_bytes = (size_t)read_number(root, "proc/meminfo", "MemAvailable:", total) * KIB;
    for (size_t i = 0; i < SL_COUNT(versions); i++) limit_memory(root, &versions[i], info);
}

/* The quota's period is the second number of its file, or else has a file of its own. */
static double read_period(const char *folder, const cgroup_version *version) {
    if (!version->unified) return read_number(folder, "cpu.cfs_period_us", "", 0);
    char line[LINE_BYTES];
    const char *text = read_text(folder, version->quota, "", line);
    return strtod(text + strcspn(text, " "), NULL);
}

static double cores_in_quota(const char *root, const cgroup_version *version) {
    double cores = INFINITY;
    cgroup group;
    for (bool in = enter_cgroup(&group, root, version, "cpu"); in; in = enter_parent(&group)) {
        double quota = read_number(group.folder, version->quota, "", INFINITY);
        double period = read_period(group.folder, version);
        if (period > 0) cores = fmin(cores, ceil(quota / period));
    }
    return cores;
}

/* A second thread on a core adds neither vector units nor memory bandwidth. */
static int physical_cores(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return (int)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char name[LINE_BYTES];
        (void)snprintf(name, sizeof name,
                       "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        CPU_SET((int)read_number(root, name, "", cpu), &cores);
    }
    return CPU_COUNT(&cores);
}

int sl_host_cores(const char *root) {
    double cores = physical_cores(root);
    for (size_t i = 0; i < SL_COUNT(versions); i++)
        cores = fmin(cores, cores_in_quota(root, &versions[i]));
    return (int)fmax(cores, 1);
}

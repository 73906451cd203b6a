/* Memory and core counts, read from made-up /proc and /sys trees. */
#include "backend/cpu/host.h"
#include "support/check.h"

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void put(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int make_root(void **state) {
    char *root = strdup("/tmp/sluice-host-XXXXXX");
    *state = root;
    if (!root || !mkdtemp(root)) return -1;
    put(root, "proc/meminfo", "MemTotal:   1000 kB\nMemFree:   10 kB\nMemAvailable:   600 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

static void assert_memory(const char *root, size_t free_bytes, size_t total_bytes) {
    sl_device_info info;
    sl_host_info(root, &info);
    assert_int_equal(info.free_bytes, free_bytes);
    assert_int_equal(info.total_bytes, total_bytes);
}

static int allowed_cpus(void) {
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    return CPU_COUNT(&allowed);
}

static void without_control_groups_the_machine_decides(void **state) {
    sl_device_info info;
    sl_host_info(*state, &info);
    assert_string_equal(info.name, "CPU");
    put(*state, "proc/cpuinfo", "model\t\t: 106\nmodel name\t: Some Chip\n");
    sl_host_info(*state, &info);
    assert_string_equal(info.name, "Some Chip");
    assert_memory(*state, 614400, 1024000);
    assert_int_equal(sl_host_cores(*state), allowed_cpus());
}

static void version_2_limits_apply_at_every_level(void **state) {
    put(*state, "proc/self/cgroup", "0::/pod/job\n");
    put(*state, "sys/fs/cgroup/pod/job/memory.max", "max\n");
    put(*state, "sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    assert_memory(*state, 614400, 1024000);
    assert_int_equal(sl_host_cores(*state), allowed_cpus());

    put(*state, "sys/fs/cgroup/pod/memory.max", "5000\n");
    put(*state, "sys/fs/cgroup/pod/memory.current", "4000\n");
    put(*state, "sys/fs/cgroup/pod/memory.stat", "anon 9\ninactive_file 300\nactive_file 20\n");
    put(*state, "sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_memory(*state, 1320, 5000);
    assert_int_equal(sl_host_cores(*state), 1);

    put(*state, "sys/fs/cgroup/pod/memory.current", "6000\n");
    assert_memory(*state, 0, 5000);
}

/* A container sees its own group at the top of the hierarchy, whatever the path says. */
static void version_1_limits_apply_in_a_container(void **state) {
    put(*state, "proc/self/cgroup",
        "5:cpuset:/other\n4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n");
    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_memory(*state, 614400, 1024000);
    assert_int_equal(sl_host_cores(*state), allowed_cpus());

    put(*state, "sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
    put(*state, "sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    put(*state, "sys/fs/cgroup/memory/memory.stat", "active_file 7\ntotal_active_file 500\n");
    put(*state, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    assert_memory(*state, 5500, 8000);
    assert_int_equal(sl_host_cores(*state), 1);
}

static void threads_of_one_core_count_once(void **state) {
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        char name[PATH_MAX];
        (void)snprintf(name, sizeof name,
                       "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        put(*state, name, "0-1023\n");
    }
    assert_int_equal(sl_host_cores(*state), 1);
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_ROOT(without_control_groups_the_machine_decides),
        IN_ROOT(version_2_limits_apply_at_every_level),
        IN_ROOT(version_1_limits_apply_in_a_container),
        IN_ROOT(threads_of_one_core_count_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

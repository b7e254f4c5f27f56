package scaffold

import (
	"maps"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

const (
	managerPath              = "config/manager/manager.yaml"
	managerKustomizationPath = "config/manager/kustomization.yaml"
	bothFolders              = "resources:\n- ../rbac\n- ../manager\n"
	renamed                  = "namespace: shop-system\nnamePrefix: shop-\n"
)

var bothRoles = Features{Peering: true, Namespaces: true}

func deployment(metadata, podSpec string) string {
	return "apiVersion: apps/v1\nkind: Deployment\nmetadata: {" + metadata + "}\nspec: {template: {spec: {" + podSpec + "}}}\n"
}

func serviceAccount(metadata string) string {
	return "apiVersion: v1\nkind: ServiceAccount\nmetadata: {" + metadata + "}\n"
}

// newDeployedFixture has kubebuilder's manifests, with these files in place of theirs.
func newDeployedFixture(t *testing.T, files map[string]string) *fixture {
	f := newFixture(t)
	maps.Copy(f.files, map[string]string{
		"Makefile":               "manifests:\n\tcontroller-gen rbac:roleName=manager-role crd paths=./...\n",
		defaultPath:              renamed + bothFolders,
		kustomizationPath:        "resources:\n- service_account.yaml\n- role.yaml\n",
		rbacDir + "role.yaml":    "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\nmetadata: {name: manager-role}\n",
		accountPath:              serviceAccount("name: robot, namespace: system"),
		managerKustomizationPath: "resources:\n- manager.yaml\n",
		managerPath:              deployment("name: operator, namespace: system", "serviceAccountName: robot"),
	})
	maps.Copy(f.files, files)
	return f
}

// rendered returns the objects of a kind that kustomize makes of the fixture.
func rendered[T any](f *fixture, kind string) []T {
	f.THelper()
	disk := filesys.MakeFsInMemory()
	for name, text := range f.files {
		f.Expect(disk.WriteFile("/"+name, []byte(text))).To(Succeed())
	}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(disk, "/config/default")
	f.Expect(err).NotTo(HaveOccurred())
	var objects []T
	for _, resource := range resources.Resources() {
		if resource.GetKind() == kind {
			var object T
			f.Expect(yaml.Unmarshal([]byte(resource.MustYaml()), &object)).To(Succeed())
			objects = append(objects, object)
		}
	}
	return objects
}

func TestKustomizeBindsTheRolesToTheAccountThatTheOperatorRunsAs(t *testing.T) {
	const onlyRole = "resources:\n- role.yaml\n"
	for name, c := range map[string]struct {
		files              map[string]string
		namespace, account string
	}{
		"kubebuilder's": {nil, "shop-system", "shop-robot"},
		"no namespace in kustomize": {map[string]string{
			defaultPath: bothFolders,
			accountPath: serviceAccount("name: robot, namespace: operators"),
			managerPath: deployment("name: operator, namespace: operators", "serviceAccountName: robot"),
		}, "operators", "robot"},
		"another placeholder": {map[string]string{
			accountPath: serviceAccount("name: robot, namespace: operators"),
			managerPath: deployment("name: operator, namespace: operators", "serviceAccountName: robot"),
		}, "shop-system", "shop-robot"},
		"a namespace only in kustomize": {map[string]string{
			accountPath: serviceAccount("name: robot"), managerPath: deployment("name: operator", "serviceAccountName: robot"),
		}, "shop-system", "shop-robot"},
		"a namespace only in kustomize, and no prefix": {map[string]string{
			defaultPath: "namespace: shop-system\n" + bothFolders,
			accountPath: serviceAccount("name: robot"), managerPath: deployment("name: operator", "serviceAccountName: robot"),
		}, "shop-system", "robot"},
		"the default account": {map[string]string{
			defaultPath: renamed + "bases:\n- ../rbac\n- ../manager\n", kustomizationPath: onlyRole, managerPath: deployment("name: operator, namespace: system", ""),
		}, "shop-system", "default"},
		"an account that something else creates": {map[string]string{kustomizationPath: onlyRole}, "shop-system", "robot"},
		"several accounts": {map[string]string{
			accountPath: serviceAccount("name: agent, namespace: system") + "---\n" + serviceAccount("name: robot, namespace: system"),
		}, "shop-system", "shop-robot"},
		"the account beside the Deployment": {map[string]string{
			kustomizationPath: onlyRole,
			managerPath:       serviceAccount("name: robot, namespace: system") + "---\n" + deployment("name: operator, namespace: system", "serviceAccountName: robot"),
		}, "shop-system", "shop-robot"},
		"only the Deployment's folder is renamed": {map[string]string{
			defaultPath: bothFolders, kustomizationPath: onlyRole, managerKustomizationPath: renamed + "resources:\n- manager.yaml\n",
			managerPath: serviceAccount("name: robot, namespace: system") + "---\n" + deployment("name: operator, namespace: system", "serviceAccountName: robot"),
		}, "shop-system", "shop-robot"},
		"another workload": {map[string]string{
			defaultPath: renamed + bothFolders + "- cache.yaml\n", "config/default/cache.yaml": deployment("name: cache", "serviceAccountName: cache"),
		}, "shop-system", "shop-robot"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeployedFixture(t, c.files)
			f.Expect(f.apply(everything).Grants).To(BeEmpty())

			operator := rendered[appsv1.Deployment](f, "Deployment")[0]
			f.Expect(operator.Namespace).To(Equal(c.namespace))
			f.Expect(operator.Spec.Template.Spec.ServiceAccountName).To(Or(Equal(c.account), BeEmpty()))
			subject := ConsistOf(rbacv1.Subject{Kind: "ServiceAccount", Namespace: c.namespace, Name: c.account})
			var roles, bindings []any
			for _, name := range []string{"shop-tenure-peering-role", "shop-tenure-namespace-record-role"} {
				roles = append(roles, And(HaveField("Name", name), HaveField("Namespace", c.namespace)))
				bindings = append(bindings, And(HaveField("Namespace", c.namespace), HaveField("RoleRef.Name", name), HaveField("Subjects", subject)))
			}
			f.Expect(rendered[rbacv1.Role](f, "Role")).To(ConsistOf(roles))
			f.Expect(rendered[rbacv1.RoleBinding](f, "RoleBinding")).To(ConsistOf(bindings))
			f.Expect(rendered[rbacv1.ClusterRoleBinding](f, "ClusterRoleBinding")).To(ConsistOf(And(
				HaveField("RoleRef.Name", "shop-tenure-namespaces-role"), HaveField("Subjects", subject))))
		})
	}
}

func TestAnAccountThatIsNotCertainGetsPrintedRulesAndNoRole(t *testing.T) {
	for reason, files := range map[string]map[string]string{
		"git ignores config/rbac":                   {".gitignore": "bin/\n/config\n"},
		"are not in one namespace":                  {defaultPath: bothFolders, accountPath: serviceAccount("name: robot, namespace: operators")},
		"account.yaml changes a serviceAccountName": {defaultPath: bothFolders + "patches:\n- path: account.yaml\n", "config/default/account.yaml": deployment("name: operator", "serviceAccountName: other")},
		"kustomization.yaml changes a serviceAccountName": {
			defaultPath: bothFolders + "patches:\n- patch: '[{op: add, path: /spec/template/spec/serviceAccountName, value: other}]'\n",
		},
		"workloads with different ServiceAccounts": {managerPath: deployment("name: a", "serviceAccountName: robot") + "---\n" + deployment("name: b", "")},
		"several ServiceAccounts":                  {managerPath: "", accountPath: serviceAccount("name: a") + "---\n" + serviceAccount("name: b")},
		"manager.yaml is not valid YAML":           {managerPath: "{{ include \"operator\" . }}\nkind: Deployment"},
		"$NAMESPACE, is not a name": {
			defaultPath: bothFolders, accountPath: serviceAccount("name: robot, namespace: $NAMESPACE"),
			managerPath: deployment("name: operator, namespace: $NAMESPACE", "serviceAccountName: robot"),
		},
	} {
		t.Run(reason, func(t *testing.T) {
			f := newDeployedFixture(t, files)
			result := f.apply(bothRoles)
			f.Expect(result.Files).To(And(HaveLen(1), HaveKey(mainPath)))
			f.Expect(result.Notes).To(ContainElement(ContainSubstring(reason)))
			f.Expect(result.Grants).To(ConsistOf(peeringRole.grant(), recordRole.grant(), namespacesRole.grant()))
			f.Expect(f.try(bothRoles)).To(HaveField("Grants", result.Grants), "a second run prints them again")
		})
	}
}

func TestWithNoNamespaceAnywhereOnlyTheRolesAreWritten(t *testing.T) {
	f := newDeployedFixture(t, map[string]string{
		defaultPath: bothFolders, accountPath: serviceAccount("name: robot"), managerPath: deployment("name: operator", "serviceAccountName: robot"),
	})
	f.Expect(f.apply(bothRoles).Grants).To(ConsistOf(namespacesRole.grant()))
	f.Expect(rendered[rbacv1.RoleBinding](f, "RoleBinding")).To(And(HaveLen(2), HaveEach(HaveField("Subjects", ConsistOf(rbacv1.Subject{Kind: "ServiceAccount", Name: "robot"})))))
}

func TestAChartGetsTheRulesBesideTheKustomization(t *testing.T) {
	f := newDeployedFixture(t, map[string]string{"charts/shop/Chart.yaml": "name: shop\n", "vendor/other/Chart.yaml": ""})
	result := f.apply(everything)
	f.Expect(result.Files).To(HaveKey(rbacDir + peeringRole.file))
	f.Expect(result.Notes).To(And(ContainElement(ContainSubstring("The chart in charts/shop")), Not(ContainElement(ContainSubstring("vendor")))))
	f.Expect(result.Grants).To(ConsistOf(peeringRole.grant(), recordRole.grant(), namespacesRole.grant(), HaveField("Rules", MatchYAML(`[
		{apiGroups: [apps.example.com], resources: [widgets], verbs: [get, list, watch]},
		{apiGroups: [apps.example.com], resources: [widgets/status], verbs: [get, patch]},
		{apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}]`))))
}

func TestMarkersThatNobodyDeploysArePrintedAsRules(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"no generator":        {"Makefile": "# controller-gen rbac:roleName=manager-role\n"},
		"generated elsewhere": {"Makefile": "manifests:\n\tcontroller-gen rbac:roleName=manager-role output:rbac:dir=out\n"},
		"not listed":          {kustomizationPath: "resources:\n- service_account.yaml\n"},
		"ignored":             {"config/.gitignore": "*\n"},
	} {
		f := newDeployedFixture(t, files)
		f.project.Resources = []Resource{{Group: "core", Version: "v1", Kind: "Endpoints", Path: "k8s.io/api/core/v1", Core: true}}
		want := []any{HaveField("Rules", HavePrefix("- apiGroups: [\"\"]\n  resources: [endpoints]\n"))}
		if name == "ignored" {
			want = append(want, timersRole.grant())
		}
		f.Expect(f.apply(Features{Timers: []string{"Endpoints"}}).Grants).To(ConsistOf(want), name)
	}
}

func TestMarkersGoIntoTheRolesThatCoverTheKind(t *testing.T) {
	const controller, marker = "internal/controller/widget_controller.go", "\n//+kubebuilder:rbac:groups=apps.example.com,verbs=get,"
	f := newDeployedFixture(t, map[string]string{
		controller: "package controller" + marker + "resources=gadgets;widgets,namespace=a" + marker + "resources=widgets,namespace=b" + marker + "resources=other,namespace=c",
	})
	f.apply(everything)
	f.Expect(f.files[timerPath]).To(And(ContainSubstring("namespace=a,resources=widgets,"), ContainSubstring("namespace=b,resources=widgets,"), Not(ContainSubstring("namespace=c"))))
	f.Expect(f.files[kustomizationPath]).To(ContainSubstring("#- " + namespacesRole.file))

	f = newDeployedFixture(t, map[string]string{controller: "package controller" + marker + "resources=widgets" + marker + "resources=secrets,namespace=a"})
	f.Expect(f.apply(timerOnly).Files[timerPath]).NotTo(ContainSubstring("namespace="))
}

func TestALeaseInAnotherNamespaceIsPointedOut(t *testing.T) {
	f := newDeployedFixture(t, nil)
	f.editMain("LeaderElection: elect", `LeaderElectionNamespace: "locks"`)
	f.Expect(f.apply(bothRoles).Notes).To(ContainElement(ContainSubstring("sets LeaderElectionNamespace")))
}
